"""Measures the peak memory of `train`: `python -m benchmarks.training_memory NAME [FOLDER]`.

All sources except MSVD are generated. FOLDER keeps them and the cache for another call.
"""

import argparse
import itertools
import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import capera_jax
from benchmarks.command import train
from benchmarks.data import DATA
from benchmarks.prepare_memory import write_activitynet, write_large_era
from capera_jax.data.batches import shuffled
from capera_jax.data.layouts import video_items
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources.formats import DataSpec

Case = tuple[str, dict[str, Any]]  # A config, and its overrides.


def cached(folder: Path) -> Case:
    """Trains the paper's decoder on CapERA, whose features a one-layer backbone makes."""
    if not (source := folder / "capera").exists():
        write_large_era(source, gigabytes=0.01)
    sizes = {"image_size": 16, "layers": 1, "hidden": 16}
    fields = {"data.source": source, "encoder.weights": "random", "train.steps": 20}
    fields |= {"train.score_test": False}
    return "timesformer", fields | {f"encoder.sizes.{k}": size for k, size in sizes.items()}


def fine_tuning(folder: Path) -> Case:
    """Fine-tunes a full-size TimeSformer, inflated from the real ViT, on real clips."""
    return "timesformer", {
        "data.name": "folder",
        "data.source": DATA / "msvd",
        "encoder.weights": "google/vit-base-patch16-224",
        "encoder.frozen": False,
        "train.batch_size": 2,
        "train.steps": 6,
        "train.shapes": 1,
        "train.score_test": False,
    }


def dnc(name: str, folder: Path) -> Case:
    """Trains on ActivityNet's annotations, with a seed whose first steps hold the longest video."""
    if not (source := folder / "activitynet").exists():
        write_activitynet(source)
    split = prepare(
        DataSpec("activitynet", str(source), validation=False), folder / "cache"
    ).splits["train"]
    items = video_items(split.examples, [split.rows(i) for i in range(len(split))])
    longest = max(items, key=lambda item: item.steps)
    print(f"The longest video has {longest.steps:,} steps.", file=sys.stderr)
    size = capera_jax.get_config(name).train.batch_size
    seed = next(
        s for s in itertools.count() if longest.index in shuffled(len(items), s, 0)[: 3 * size]
    )
    fields = {"data.source": source, "data.validation": False, "train.score_test": False}
    return name, fields | {"seed": seed, "train.steps": 3}


CASES = {
    "cached": cached,
    "fine_tuning": fine_tuning,
    "dnc": partial(dnc, "dnc"),
    "dnc_packed": partial(dnc, "dnc_packed"),
    "dense": partial(dnc, "dense"),
}


def run(name: str, folder: Path) -> dict[str, Any]:
    config, fields = CASES[name](folder)
    fields |= {"cache_dir": folder / "cache", "train.log_every": 1}
    workdir = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=folder))
    cost = {key: round(x, 2) for key, x in train(config, fields, workdir).items()}
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return cost | {"losses": [round(row["loss"], 2) for row in rows]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=CASES)
    parser.add_argument("folder", nargs="?", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        print(json.dumps(run(arguments.name, folder)))
