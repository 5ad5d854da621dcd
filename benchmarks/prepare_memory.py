"""Measures the memory that preparing takes: `python -m benchmarks.prepare_memory NAME [FOLDER]`.

The sources are generated, in the layouts of the real ones and with their real annotations. FOLDER
keeps the source for other uses.
"""

import argparse
import json
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

from benchmarks.data import DATA
from benchmarks.era import captions_file, distinct_copy, write_archive
from benchmarks.timing import peak_memory_gb
from capera_jax.annotations.readers import read_annotations
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources.capera import FOLDERS
from capera_jax.data.sources.formats import DataSpec
from capera_jax.data.sources.rendering import Shot, render


def write_era(folder: Path, clip: Callable[[str, str], bytes]) -> None:
    """Writes the real captions, and ERA_Dataset.zip with `clip(split, id)` for every real id."""
    folder.mkdir(parents=True, exist_ok=True)
    for split in FOLDERS:
        shutil.copyfile(captions_file(DATA / "capera", split), captions_file(folder, split))
    write_archive(folder, clip)


def write_large_era(folder: Path, gigabytes: float = 3) -> None:
    """Writes tiny clips padded with noise, which costs nothing to decode and does not compress."""
    clip = render([Shot("red", "car", "sand", "north", 32, 32, 12, 1, 0)])
    size, rng = int(gigabytes * 1e9 / 2864), np.random.default_rng(0)
    write_era(folder, lambda *_: distinct_copy(clip, rng.bytes(size)))


def write_activitynet(folder: Path, width: int = 500) -> None:
    """Writes the real annotations, and a sparse feature file with the official layout and lengths.

    No values are stored: each video's array reads as one number of its own.
    """
    folder.mkdir(parents=True, exist_ok=True)
    durations: dict[str, float] = {}
    for name in ("train.json", "val_1.json", "val_2.json"):
        shutil.copyfile(DATA / "activitynet" / name, folder / name)
        durations |= {k: v.duration for k, v in read_annotations(folder / name).items()}
    rng = np.random.default_rng(0)
    with h5py.File(folder / "sub_activitynet_v1-3.c3d.hdf5", "w") as file:
        for key, duration in durations.items():
            shape = (max(round(duration * 30 / 8), 1), width)
            file.create_dataset(f"{key}/c3d_features", shape, "f8", fillvalue=rng.normal())


WRITERS: dict[str, Callable[[Path], None]] = {
    "capera": write_large_era,
    "activitynet": write_activitynet,
}


def measure(name: str, source: Path, cache: Path) -> dict[str, float]:
    start = time.perf_counter()
    dataset = prepare(DataSpec(name, str(source)), cache)
    seconds = time.perf_counter() - start
    counts = {split: len(examples) for split, examples in dataset.splits.items()}
    return counts | {"seconds": seconds, "peak_memory_gb": peak_memory_gb()}


def run(name: str = "capera", source: Path | None = None) -> dict[str, float]:
    # Each step runs in a new process, so that its peak memory is its own.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, fresh:
        source, cache = source or Path(scratch, "source"), Path(scratch, "cache")
        fresh.submit(WRITERS[name], source).result()
        first, second = (fresh.submit(measure, name, source, cache).result() for _ in range(2))
        prepared = sum(path.stat().st_size for path in cache.rglob("*"))
    return first | {"seconds_again": second["seconds"], "prepared_gb": prepared / 1e9}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=WRITERS)
    parser.add_argument("folder", nargs="?", type=Path)
    arguments = parser.parse_args()
    result = run(arguments.name, arguments.folder)
    print(json.dumps({key: round(value, 3) for key, value in result.items()}))
