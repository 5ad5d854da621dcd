"""Measures how often `confident` is right: `python -m benchmarks.confidence HALF FOLDER`.

Each half of the drone clips is indexed as a catalogue of its own, and asked for 20 things that it
shows and 20 that it does not. The first ten absent things are near misses. The threshold was chosen
without the reporting half. The queries are model-labelled. FOLDER keeps the catalogues.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.command import capera
from benchmarks.data import DATA, drone_clips
from capera_jax import Catalogue
from capera_jax.catalogue.hits import Hit

UCM_CLASS_SIZE = 100


class Queries(NamedTuple):
    """What some of a half's clips show, and what none does."""

    present: list[str]
    absent: list[str]


def _split(text: str) -> list[str]:
    return [" ".join(query.split()) for query in text.split(";")]


QUERIES = {
    "reporting": Queries(
        _split("""baseball; church; cyclist; drone; mountains; swimming pool; logs; football pitch;
            rice fields; the sea; a park with winding paths; a guardrail beside a road;
            a house with a lawn; a red spire among trees; a machine lifting timber;
            a green valley under low cloud; a hut in the middle of fields;
            players on a floodlit infield at night; a person riding a bicycle along a country road;
            a quadcopter flying over dark fields at dusk"""),
        _split("""tennis court; lighthouse; motorcycle; helicopter; waterfall; a golf course;
            a combine harvester in a wheat field; solar panels on the roof of a warehouse;
            a basketball game in a sports hall; skiers on a snowy slope;
            smoke; train; cows; wind turbines; a container ship; a traffic jam on a motorway;
            skyscrapers; a desert with sand dunes; an airport runway with a plane taking off;
            a collapsed building after an earthquake"""),
    ),
    "choosing": Queries(
        _split("""smoke; boat; trucks; cranes; bicycle; island; forest; highway; paddleboards;
            a car park at night; office towers; a sailing ship; a cargo ship at sea;
            a suburban neighbourhood; turquoise water by a rocky coast; a river lined with trees;
            a road between green fields; a wildfire burning on a wooded hillside;
            an old town with red roofs surrounded by blue water;
            people walking among parked cars under floodlights"""),
        _split("""submarine; volcano; tractor; a cruise ship; an oil rig; a ferris wheel at night;
            surfers riding a big wave; a burning car; a flooded street;
            a horse rider on a country road;
            snow; sheep; stadium; airplane; a hot air balloon; a vineyard; a quarry; a glacier;
            a herd of elephants crossing the savanna; a large dam holding back a reservoir"""),
    ),
}


def measure(half: str, folder: Path) -> dict[str, Any]:
    """Returns the share of queries for which the top hit's `confident` is right, and the rest."""
    capera("index", *drone_clips(half), f"--output={folder / half}")
    present, absent = QUERIES[half]
    catalogue = Catalogue(folder / half)
    found = [catalogue.search(query, top=1)[0] for query in present + absent]
    wrong = [hit.query for hit in found if hit.confident != (hit.query in present)]
    return {
        "accuracy": 1 - len(wrong) / len(present + absent),
        "missed": [query for query in wrong if query in present],
        "falsely_confident": [query for query in wrong if query in absent],
    }


def by_picture(split: str, folder: Path) -> dict[str, float]:
    """Searches a split of UCM for more like each photo. A photo's number gives its class."""

    def kind(hit: Hit) -> int:
        return (int(Path(hit.file).stem) - 1) // UCM_CLASS_SIZE

    rows = map(json.loads, (DATA / "ucm/metadata.jsonl").read_text().splitlines())
    catalogue = Catalogue(folder / f"ucm_{split}")
    photos = [DATA / "ucm" / row["file_name"] for row in rows if row["split"] == split]
    catalogue.index(photos, captions=False)
    outcomes = []
    for photo in catalogue.search(top=None):
        hits = catalogue.search(like=photo, top=None)
        same = next(hit for hit in hits if kind(hit) == kind(photo))
        other = next(hit for hit in hits if kind(hit) != kind(photo))
        outcomes.append((same.rank == 1, same.confident, other.confident))
    names = ("first_is_same_class", "same_class_confident", "other_class_confident")
    shares = zip(names, np.mean(outcomes, axis=0), strict=True)
    return {f"picture_{name}": float(share) for name, share in shares}


def run() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        words = {f"{half}_accuracy": measure(half, Path(folder))["accuracy"] for half in QUERIES}
        return words | by_picture("test", Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=QUERIES)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    print(json.dumps(measure(given.half, given.folder)))


if __name__ == "__main__":
    main()
