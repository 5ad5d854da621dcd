"""Generates the run's data under the current folder, where the configs look for the real sets."""

import itertools
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from benchmarks import era, workload
from benchmarks.offline import scale as scales
from benchmarks.offline.runs import FLIGHTS
from benchmarks.offline.scale import Scale
from benchmarks.offline.words import sentence
from capera_jax.config.reading import read_settings
from capera_jax.parallel.threads import cores

C3D_WIDTH, EVENTS, ACTIVITYNET_WORDS = 500, 4, 10_000  # As in ActivityNet Captions.


def shot(number: int, side: int) -> Iterator[np.ndarray]:
    """Yields the frames of a pan over textured ground. Each number has ground of its own."""
    rng, count = np.random.default_rng(number), era.SECONDS * era.RATE
    colours = rng.integers(40, 216, (4, 4, 3), np.uint8)
    texture = rng.integers(256, size=(side // 4, side // 4, 3), dtype=np.uint8)
    layers = (Image.fromarray(x).resize((side * 3 // 2, side)) for x in (colours, texture))
    ground = np.asarray(Image.blend(*layers, alpha=0.2))
    for frame in range(count):
        left = frame * (side // 2) // count
        yield np.ascontiguousarray(ground[:, left : left + side])


def film(shots: range, side: int) -> bytes:
    frames = itertools.chain.from_iterable(shot(number, side) for number in shots)
    return era.encode(frames, side, preset="veryfast")


def write_capera(scale: Scale, folder: Path, clips: list[bytes]) -> None:
    """The footage repeats, but every clip is a different file with captions of its own."""
    folder.mkdir(parents=True)
    rng, vocabulary = np.random.default_rng(0), scale.sizes.decoder.vocabulary // 8

    def entry(label: int, number: int) -> dict:
        texts = [sentence(rng, vocabulary, workload.TOKENS - 1) for _ in range(workload.CAPTIONS)]
        return {
            "video_id": f"Class{label}_{number:03}.mp4",
            "annotation": {"English_caption": texts},
        }

    for split, count in scale.clips_per_class.items():
        entries = [entry(label, n + 1) for label in range(scale.classes) for n in range(count)]
        era.captions_file(folder, split).write_text(json.dumps({"ERA_caption": entries}))
    footage = itertools.cycle(clips)
    era.write_archive(folder, lambda *name: era.distinct_copy(next(footage), str(name).encode()))


def write_activitynet(scale: Scale, folder: Path, rows_per_second: float) -> None:
    folder.mkdir(parents=True)
    rng, numbers = np.random.default_rng(0), itertools.count()
    with h5py.File(folder / "sub_activitynet_v1-3.c3d.hdf5", "w") as features:
        for name, count in scale.long_videos.items():
            videos = {}
            for number in itertools.islice(numbers, count):
                key, duration = f"v_{number:011}", scale.mean_duration * rng.uniform(0.2, 1.8)
                shape = (round(duration * rows_per_second), C3D_WIDTH)
                features[f"{key}/c3d_features"] = rng.standard_normal(shape, np.float32)
                videos[key] = {
                    "duration": duration,
                    "timestamps": [*itertools.pairwise(np.linspace(0, duration, EVENTS + 1))],
                    "sentences": [
                        sentence(rng, ACTIVITYNET_WORDS, workload.TOKENS - 1) for _ in range(EVENTS)
                    ],
                }
            (folder / name).write_text(json.dumps(videos))


def write_all(scale: Scale, root: Path) -> None:
    capera, activitynet = (read_settings(name).data for name in ("timesformer", "dnc_packed"))
    with ThreadPoolExecutor(cores()) as pool:
        counts = range(1, scale.flights + 1)
        flights = pool.map(lambda n: film(range(n * n, n * n + n), scale.side), counts)
        clips = pool.map(lambda n: film(range(n, n + 1), scale.side), counts)
        write_activitynet(scale, root / activitynet.source, activitynet.fps / activitynet.stride)
        write_capera(scale, root / capera.source, list(clips))
        (root / FLIGHTS).mkdir()
        for number, flight in enumerate(flights, 1):
            (root / FLIGHTS / f"flight_{number}.mp4").write_bytes(flight)


if __name__ == "__main__":
    write_all(scales.for_this_device(), Path())
