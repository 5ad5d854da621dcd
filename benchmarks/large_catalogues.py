"""Makes up large catalogues, of random vectors with UAVIC's captions and photos.

Their files are on the disk. They are small, since nothing that is timed opens them.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.data import DATA
from capera_jax.catalogue import opening
from capera_jax.catalogue.captioner_choice import CaptionerChoice
from capera_jax.catalogue.scan import stamps_of
from capera_jax.catalogue.stamps import with_samples
from capera_jax.media.tracks import Place
from capera_jax.media.video import Video
from capera_jax.pages.rendering import encoded
from capera_jax.pages.strips import thumbnail
from tests.support.catalogues import MadeUpMoment, enter, moment

MOMENTS, IN_A_FOLDER, EVENT_SECONDS, FRAMES, WIDTH = 100_000, 1000, 12, 4, 768
SHAPES = {"videos": 50, "photos": 1}  # Each file has so many moments.


def samples() -> tuple[list[str], list[bytes]]:
    """Returns UAVIC's captions, and thumbnails of 200 of its photos."""
    rows = [*map(json.loads, (DATA / "uavic/metadata.jsonl").read_text().splitlines())]
    pictures = []
    for row in rows[:200]:
        with Video(DATA / "uavic" / row["file_name"]) as photo:
            pictures.append(encoded(thumbnail(photo, 0).resize((256, 144)), "webp", quality=60))
    return [caption for row in rows for caption in row["captions"]], pictures


def made_up(shape: str, count: int) -> Iterator[tuple[list[MadeUpMoment], list[Place]]]:
    """Yields the moments and the track of each file."""
    (captions, pictures), rng = samples(), np.random.default_rng(0)
    length = EVENT_SECONDS if shape == "videos" else 0
    for _ in range(count // SHAPES[shape]):
        steps = rng.normal(0, 1e-4, (max(length * SHAPES[shape], 1), 2))
        track = [Place(*pair) for pair in (steps.cumsum(axis=0) + np.array([52, 4])).tolist()]
        moments = []
        for start in range(0, len(track), EVENT_SECONDS):
            event = start, start + length, captions[rng.integers(len(captions))]
            frames = rng.standard_normal((FRAMES, WIDTH), np.float32)
            # Extra bytes at the end keep a browser from reusing a decoded picture.
            picture = pictures[rng.integers(len(pictures))] + rng.bytes(4)
            moments.append(moment(*event, frames, track[start], picture))
        yield moments, track


def build(card: Path, folder: Path, shape: str, count: int = MOMENTS) -> None:
    """Writes a card of videos with logs or of photos, and a catalogue that has all of it."""
    folder.mkdir()
    model = CaptionerChoice().digest
    with opening.for_writing(folder) as catalogue, catalogue.transaction():
        for number, (moments, track) in enumerate(made_up(shape, count)):
            stem = card / f"DCIM/{100 + number // IN_A_FOLDER}MEDIA/DJI_{number:06}"
            stem.parent.mkdir(parents=True, exist_ok=True)
            suffixes = (".MP4", ".SRT") if shape == "videos" else (".JPG",)
            for suffix in suffixes:
                stem.with_suffix(suffix).write_text(stem.name)
            path = stem.with_suffix(suffixes[0])
            copy = enter(catalogue, path, moments, track, model)
            stamp, log_stamp = stamps_of(path)
            catalogue.add_copy(copy._replace(stamp=with_samples(path, stamp), log_stamp=log_stamp))
