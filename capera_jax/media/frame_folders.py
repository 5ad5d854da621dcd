"""Finds the frames of a clip that is stored as a folder of numbered photos."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from capera_jax.errors import first_few
from capera_jax.media.containers import UnreadableMedia
from capera_jax.media.finding import PHOTO_SUFFIXES

_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)  # It finds the last number in a name.


class FrameFolder(NamedTuple):
    """A folder of frames, and the duration in seconds that they share equally."""

    path: Path
    duration: float

    def __str__(self) -> str:
        return str(self.path)


def with_duration(path: Path, duration: float) -> Path | FrameFolder:
    """Attaches a duration to a folder of frames. A video has its own, so it is unchanged."""
    return FrameFolder(path, duration) if path.is_dir() else path


def with_frame_rate(path: Path, fps: float) -> Path | FrameFolder:
    """Attaches the duration at `fps` to a folder of frames. A file is returned unchanged."""
    return FrameFolder(path, seconds_in(path, fps)) if path.is_dir() else path


def seconds_in(folder: Path, fps: float) -> float:
    """Returns the duration of a folder of frames at a given frame rate."""
    return len(photos_in(folder)) / fps


def photos_in(folder: Path) -> list[Path]:
    """Returns the photos directly in a folder, sorted by name, without hidden ones."""
    paths = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(
        path for path in paths if path.suffix.lower() in PHOTO_SUFFIXES and path.is_file()
    )


def frames_in(folder: Path) -> list[Path]:
    """Returns a folder's frames in the order of their numbers: 1, 2, 10."""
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
    """Returns whether a folder's photos are named like 001 or frame_1, unlike a camera's."""
    stems = [photo.stem for photo in photos_in(path)] if path.is_dir() else []
    return len(stems) > 1 and all(re.fullmatch(r"(?i)(frame\D?)?\d+", stem) for stem in stems)


def folders_for_frames(paths: Iterable[Path], named: Iterable[Path] = ()) -> list[Path]:
    """Replaces photos by their folder, except for the photos that the user `named`."""
    paths = list(paths)
    frames = {path for path in paths if path.suffix.lower() in PHOTO_SUFFIXES} - set(named)
    return list(dict.fromkeys(path.parent if path in frames else path for path in paths))
