"""Writes clips and an archive in ERA's form: 5 s of H.264, 640 x 640, at 24 frames a second."""

import io
import struct
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import av
import numpy as np

from capera_jax.annotations.clip_formats import capera_label
from capera_jax.annotations.readers import read_annotations
from capera_jax.data.sources.capera import ARCHIVE, FOLDERS

SIDE, SECONDS, RATE = 640, 5, 24


def encode(frames: Iterable[np.ndarray], side: int, preset: str = "fast") -> bytes:
    """Returns an MP4 file of these square RGB frames."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as output:
        stream = output.add_stream("libx264", RATE, {"preset": preset}, width=side, height=side)
        for pixels in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        output.mux(stream.encode())
    return file.getvalue()


def distinct_copy(clip: bytes, mark: bytes) -> bytes:
    """Appends the mark in a box that players skip, so that the same footage is new to a cache."""
    return clip + struct.pack(">I4s", len(mark) + 8, b"free") + mark


def captions_file(folder: Path, split: str) -> Path:
    return folder / f"CapERA_DATASET_{split}.json"


def write_archive(folder: Path, clip: Callable[[str, str], bytes]) -> None:
    """Writes ERA_Dataset.zip, with `clip(split, id)` for each id of the folder's caption files."""
    with zipfile.ZipFile(folder / ARCHIVE, "w") as archive:
        for split, name in FOLDERS.items():
            for key in read_annotations(captions_file(folder, split)):
                path = f"Videos/{name}/{capera_label(key)}/{key.replace('.mp4', ' .mp4')}"
                archive.writestr(path, clip(split, key))
