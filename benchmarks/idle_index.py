"""Times `index` on 100,000 moments: with nothing to do, and with outputs to bring up to date.

The catalogues are made up, as those of `large_search` are. Their files are on the disk, and are
small, since a run that finds them unchanged never opens them.
"""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.large_search import FRAMES, IN_A_FLIGHT, WIDTH, samples
from benchmarks.timing import seconds
from capera_jax.catalogue import opening
from capera_jax.catalogue.captioner_choice import CaptionerChoice
from capera_jax.catalogue.records import Correction
from capera_jax.catalogue.scan import stamps_of
from capera_jax.catalogue.stamps import with_samples
from capera_jax.media.tracks import Place
from tests.support.catalogues import MadeUpMoment, enter, moment

MOMENTS, IN_A_FOLDER, EVENT_SECONDS = 100_000, 1000, 12
SHAPES = {"videos": IN_A_FLIGHT, "photos": 1}  # Each file has so many moments.


def made_up(shape: str) -> Iterator[tuple[list[MadeUpMoment], list[Place]]]:
    """Yields the moments and the track of each file."""
    (captions, pictures), rng = samples(), np.random.default_rng(0)
    length = EVENT_SECONDS if shape == "videos" else 0
    for _ in range(MOMENTS // SHAPES[shape]):
        steps = rng.normal(0, 1e-4, (max(length * SHAPES[shape], 1), 2))
        track = [Place(*pair) for pair in (steps.cumsum(axis=0) + np.array([52, 4])).tolist()]
        moments = []
        for start in range(0, len(track), EVENT_SECONDS):
            event = start, start + length, captions[rng.integers(len(captions))]
            frames = rng.standard_normal((FRAMES, WIDTH), np.float32)
            picture = pictures[rng.integers(len(pictures))]
            moments.append(moment(*event, frames, track[start], picture))
        yield moments, track


def build(card: Path, folder: Path, shape: str) -> None:
    """Writes a card of videos with logs or of photos, and a catalogue that has all of it."""
    folder.mkdir()
    model = CaptionerChoice().digest
    with opening.for_writing(folder) as catalogue, catalogue.transaction():
        for number, (moments, track) in enumerate(made_up(shape)):
            stem = card / f"DCIM/{100 + number // IN_A_FOLDER}MEDIA/DJI_{number:06}"
            stem.parent.mkdir(parents=True, exist_ok=True)
            suffixes = (".MP4", ".SRT") if shape == "videos" else (".JPG",)
            for suffix in suffixes:
                stem.with_suffix(suffix).write_text(stem.name)
            path = stem.with_suffix(suffixes[0])
            copy = enter(catalogue, path, moments, track, model)
            stamp, log_stamp = stamps_of(path)
            catalogue.add_copy(copy._replace(stamp=with_samples(path, stamp), log_stamp=log_stamp))


def index(card: Path, folder: Path, shape: str) -> None:
    """Runs the command in a new process, and checks that it finds every file unchanged."""
    command = [sys.executable, "-m", "capera_jax.main", "index", card, f"--output={folder}"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert said.startswith(f"Files: {MOMENTS // SHAPES[shape]:,} unchanged. "), said


def measure(home: Path, shape: str) -> dict[str, float]:
    """Times the command with nothing to do, and then after one caption has been corrected."""
    card, folder = home / "card", home / "catalogue"
    build(card, folder, shape)
    index(card, folder, shape)
    idle = statistics.median(seconds(lambda: index(card, folder, shape)) for _ in range(3))
    with opening.for_writing(folder) as catalogue:
        catalogue.correct(catalogue.copies()[0].digest, Correction(0, 0, "Smoke over our barn."))
    changed = seconds(lambda: index(card, folder, shape))
    assert "Smoke over our barn." in (folder / "captions.csv").read_text("utf-8")
    return {f"{shape}_idle_seconds": idle, f"{shape}_after_change_seconds": changed}


def run() -> dict[str, float]:
    figures = {}
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as home:
            figures |= measure(Path(home).resolve(), shape)
    return figures
