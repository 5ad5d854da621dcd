"""Finds the videos, photos and feature files under a folder."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

_VIDEO_TYPES = "3gp avi flv gif h264 h265 m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv"
VIDEO_SUFFIXES = frozenset(f".{name}" for name in _VIDEO_TYPES.split())
PHOTO_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
FEATURE_SUFFIXES = frozenset({".npy"})

_SYSTEM_FOLDERS = ("__MACOSX", "$RECYCLE.BIN", "@eaDir", "System Volume Information")
# A folder of cached features, named for its format and key. It may hold `.npy` files, which nothing
# else in a cache or a workdir does. Going by the name also covers the caches of other runs.
_CACHE_FOLDER = re.compile(r"v\d+-[0-9a-f]{16}")


def find_media(
    paths: Iterable[str | Path], suffixes: Collection[str] = VIDEO_SUFFIXES | PHOTO_SUFFIXES
) -> list[Path]:
    """The paths, with each folder replaced by the files under it that have one of the suffixes."""
    found: list[Path] = []
    for path in map(Path, paths):
        if path.is_dir():
            found += sorted(file for file in walk(path) if file.suffix.lower() in suffixes)
        else:
            found.append(path)
    return found


def walk(root: Path) -> Iterator[Path]:
    """Every file under a folder, but for hidden ones, the system's and our own cached features."""
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real in visited:  # Links may lead in a circle.
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not _is_passed_over(name))
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def _is_passed_over(folder: str) -> bool:
    is_cache = _CACHE_FOLDER.fullmatch(folder) is not None
    return is_cache or folder.startswith(".") or folder in _SYSTEM_FOLDERS
