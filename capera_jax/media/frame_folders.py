"""A clip that is stored as a folder of numbered photos, one for each frame."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from capera_jax.errors import first_few
from capera_jax.media.containers import UnreadableMedia
from capera_jax.media.finding import PHOTO_SUFFIXES

_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)  # By the last number in the name.


class FrameFolder(NamedTuple):
    path: Path
    duration: float  # The frames are equal slices of it.

    def __str__(self) -> str:
        return str(self.path)


def with_duration(path: Path, duration: float) -> Path | FrameFolder:
    """A video knows its own duration, and a folder of frames must be told."""
    return FrameFolder(path, duration) if path.is_dir() else path


def with_frame_rate(path: Path, fps: float) -> Path | FrameFolder:
    return FrameFolder(path, seconds_in(path, fps)) if path.is_dir() else path


def seconds_in(folder: Path, fps: float) -> float:
    return len(photos_in(folder)) / fps


def photos_in(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(
        path for path in paths if path.suffix.lower() in PHOTO_SUFFIXES and path.is_file()
    )


def frames_in(folder: Path) -> list[Path]:
    """In the order of their numbers: 1, 2, 10."""
    series: dict[str, dict[int, Path]] = {}
    for path in photos_in(folder):
        if not (match := _NUMBERED.fullmatch(path.stem)):
            raise UnreadableMedia(
                f"a folder must hold numbered frames, and {path.name} has no number"
            )
        before, number, after = match.groups()
        frames = series.setdefault(f"{before}#{after}", {})
        if frames.setdefault(int(number), path) != path:
            raise UnreadableMedia(f"{frames[int(number)].name} and {path.name} are the same frame")
    if len(series) != 1:
        found = first_few(list(series), 3) or "no photo"
        raise UnreadableMedia(
            f"a folder must hold one series of numbered frames, and this has {found}"
        )
    [frames] = series.values()
    return [frames[number] for number in sorted(frames)]


def looks_like_frames(path: Path) -> bool:
    """Cameras number their photos too, but not under such names."""
    stems = [photo.stem for photo in photos_in(path)] if path.is_dir() else []
    return len(stems) > 1 and all(re.fullmatch(r"(?i)(frame\D?)?\d+", stem) for stem in stems)


def folders_for_frames(paths: Iterable[Path], named: Iterable[Path] = ()) -> list[Path]:
    """The paths, with a folder in the place of its photos, but for those that were `named`."""
    kept = set(named)
    is_frame = (
        (path, path.suffix.lower() in PHOTO_SUFFIXES and path not in kept) for path in paths
    )
    return list(dict.fromkeys(path.parent if frame else path for path, frame in is_frame))
