"""Measures what a million captions add to the start of a run, once the cache is full.

Each figure is for a whole `train` command that takes one step and saves it. The data is 200,000
generated tiny photos, each with five different captions. The model is a toy, so that the cost is
the data's. The figures named `floor` are for the same command on 100 photos.
"""

import json
import tempfile
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from PIL import Image

from benchmarks.command import train

PHOTOS, CAPTIONS, WORDS, VOCABULARY = 200_000, 5, 12, 10_000
SIZES = {"image_size": 16, "width": 16, "layers": 1, "heads": 2, "hidden": 16}
TOY = {f"encoder.sizes.{name}": size for name, size in SIZES.items()} | {
    "data.name": "folder",
    "data.frames": 1,
    "encoder.weights": "random",
    "decoder.tokenizer": "words",
    "decoder.width": 16,
    "decoder.heads": 2,
    "decoder.layers": 1,
    "train.shapes": 1,
}


def write_photos(folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    vocabulary = np.array([*map("".join, rng.choice([*ascii_lowercase], (VOCABULARY, 5)))])
    with (folder / "metadata.jsonl").open("w") as metadata:
        for number in range(count):
            name = f"{number}.png"
            Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).save(folder / name)
            captions = [*map(" ".join, rng.choice(vocabulary, (CAPTIONS, WORDS)))]
            row = {"file_name": name, "captions": captions, "split": "train"}
            print(json.dumps(row), file=metadata)


def starts(folder: Path, photos: int) -> dict[str, float]:
    """Measures a run with an empty cache, a run with a full cache, and a resume."""
    write_photos(folder / "photos", photos)
    fields = TOY | {"data.source": folder / "photos", "cache_dir": folder / "cache"}
    runs = {
        "cold": train("timesformer", fields | {"train.steps": 1}, folder / "first"),
        "warm": train("timesformer", fields | {"train.steps": 1}, folder / "second"),
        "resumed": train("timesformer", fields | {"train.steps": 2}, folder / "second"),
    }
    return {f"{run}_{name}": x for run, cost in runs.items() for name, x in cost.items()}


def run() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        floor, million = starts(Path(scratch, "few"), 100), starts(Path(scratch, "many"), PHOTOS)
    return million | {f"floor_{name}": x for name, x in floor.items() if name.startswith("warm")}
