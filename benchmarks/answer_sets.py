"""The labelled footage on which answers are fitted and measured.

No thing, photo or clip of the reporting sets is in the choosing sets.
"""

import csv
import json
import random
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from benchmarks.data import DATA

UNKNOWN = -1
# Every second one of UCM's 17 labels, in their published order, is for choosing.
UCM_PHRASES = {
    "airplane": "an airplane",
    "bare-soil": "bare soil",
    "court": "a sports court",
    "dock": "a dock",
    "field": "a field",
    "mobile-home": "mobile homes",
    "sea": "the sea",
    "ship": "boats",
    "tanks": "storage tanks",
}
PEOPLE = "people|crowd|men|person"
# A thing is there if three in ten captions have one of these words, and absent if none has.
UAVIC_WORDS = {"a road": "road|highway", "buildings": "building|house|residential"}
UAVIC_WORDS |= {"solar panels": "solar", "a canal": "canal", "farmland": "farm|crop"}
UAVIC_WORDS |= {"a temple": "temple|shrine", "a playground": "playground", "a runway": "runway"}
MSRVTT_WORDS = {"a man": r"m[ae]n\b|guy", "a woman": "wom[ae]n|girl|lady", "food": "food|cook"}
MSRVTT_WORDS |= {"a video game": "video game|minecraft|gameplay", "a kitchen": "kitchen"}
MSRVTT_WORDS |= {"an animal": r"cats?\b|dog|monkey|horse|pupp|animal", "a stage": "stage"}
MSRVTT_WORDS |= {"children": "kid|child|baby", "a cartoon": "cartoon|animat"}
# These are model-labelled. Each has a mark for each of these events of the choosing drone clips.
DRONE_EVENTS = [
    *[("car_show_night", 0, 10), ("city_highway_towers", 0, 5), ("cycling_farmland", 0, 6)],
    *[("fire_forest_smoke", 0, 12), ("fire_forest_smoke", 13, 17), ("island_town", 0, 5)],
    *[("paddleboards_coast", 0, 24), ("port_dusk", 0, 6), ("sailing_ship_canal", 0, 5)],
    *[("suburb_roofs", 0, 5), ("truckyard_then_ship", 0, 4), ("truckyard_then_ship", 6, 13)],
]
DRONE_LABELS = {
    "water": "000001111001",
    "a road": "?11?0?0??1?0",
    "a bridge": "0?000?001000",
    "people": "10100010?0?0",
    "a cyclist": "?0100000?000",
    "cranes": "0?000001000?",
    "clouds": "0?10??011?01",
    "houses": "0?0101???100",
    "shipping containers": "0000000100?1",
    "hills": "0?1?1???0100",
    "a helicopter": "000000000000",
    "a flooded street": "000000000000",
    "a landslide": "000000000000",
}
# The colours of thermal cameras' palettes, from cold to hot.
PALETTES = {
    "white_hot": ["#000000", "#ffffff"],
    "iron": ["#000000", "#20008c", "#cc0077", "#ff8c00", "#ffd700", "#ffffff"],
    "rainbow": ["#00008c", "#0000ff", "#00ffff", "#ffff00", "#ff0000", "#800000"],
}


class LabelledSet(NamedTuple):
    """Events, and for each thing whether each event shows it: 1, 0 or UNKNOWN."""

    events: list[tuple[Path, tuple[float, float] | None]]  # Without a span, it is the whole file.
    labels: dict[str, np.ndarray]


def choosing_sets() -> dict[str, LabelledSet]:
    marks = {"0": 0, "1": 1, "?": UNKNOWN}
    drone = LabelledSet(
        [(DATA / f"drone/{name}.mp4", (start, end)) for name, start, end in DRONE_EVENTS],
        {thing: np.array([marks[mark] for mark in row]) for thing, row in DRONE_LABELS.items()},
    )
    return {
        "ucm": ucm(half=0, count=100),
        "uavic": _by_captions("uavic", UAVIC_WORDS, count=30),
        "msrvtt": _by_captions("msrvtt", MSRVTT_WORDS, count=40),
        "drone": drone,
    }


def ucm(half: int, count: int) -> LabelledSet:
    """Returns photos from one half of UCM, with the published labels of one half of the things."""
    with (DATA / "presence/ucm_labels.csv").open() as file:
        rows = {row.pop("file_name"): row for row in csv.DictReader(file)}
    names = _shuffled(rows)[half::2][:count]
    labels = {
        UCM_PHRASES.get(thing, thing): np.array([int(rows[name][thing]) for name in names])
        for thing in list(rows[names[0]])[half::2]
    }
    return LabelledSet([(DATA / "ucm" / name, None) for name in names], labels)


def smoke(count: int) -> LabelledSet:
    """Returns AIDER's photos of fire or smoke, and as many of UAVIC's, which show neither."""
    fires = _shuffled((DATA / "presence/fire").glob("*.jpg"))[:count]
    others = [DATA / "uavic" / name for name in _shuffled(_captions("uavic", "test"))[:count]]
    labels = np.array([1] * len(fires) + [0] * len(others))
    return LabelledSet([(path, None) for path in fires + others], {"smoke": labels})


def people(count: int) -> list[Path]:
    """Returns UAVIC's drone photos whose captions speak of people, but for the choosing ones."""
    captions = _captions("uavic", "train")
    names = [name for name in _shuffled(captions)[30:] if _label(captions[name], PEOPLE) == 1]
    return [DATA / "uavic" / name for name in names[:count]]


def thermal_stand_in(photo: Path, palette: str, folder: Path) -> Path:
    """Writes a synthetic thermal picture: a photo's brightness, blurred and in a palette."""
    grey = ImageOps.autocontrast(Image.open(photo).convert("L").resize((320, 256)))
    colours = np.array([list(bytes.fromhex(colour[1:])) for colour in PALETTES[palette]])
    stops = np.linspace(0, 255, len(colours))
    channels = [np.interp(grey.resize((640, 512)), stops, channel) for channel in colours.T]
    path = folder / f"{palette}_{photo.stem}.jpg"
    Image.fromarray(np.dstack(channels).astype(np.uint8)).save(path, quality=80)
    return path


def _by_captions(name: str, words: dict[str, str], count: int) -> LabelledSet:
    captions = _captions(name, "train")
    files = _shuffled(captions)[:count]
    labels = {
        thing: np.array([_label(captions[file], pattern) for file in files])
        for thing, pattern in words.items()
    }
    return LabelledSet([(DATA / name / file, None) for file in files], labels)


def _label(captions: list[str], pattern: str) -> int:
    share = np.mean([bool(re.search(rf"\b({pattern})", one.lower())) for one in captions])
    return 1 if share >= 0.3 else UNKNOWN if share else 0


def _captions(name: str, split: str) -> dict[str, list[str]]:
    rows = map(json.loads, (DATA / name / "metadata.jsonl").read_text().splitlines())
    return {row["file_name"]: row["captions"] for row in rows if row["split"] == split}


def _shuffled(items: Iterable) -> list:
    ordered = sorted(items)
    random.Random(0).shuffle(ordered)
    return ordered
