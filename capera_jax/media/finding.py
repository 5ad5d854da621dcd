"""Finds the videos, photos and feature files under a folder."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from capera_jax.errors import first_few

log = logging.getLogger(__name__)


def _suffixes(types: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in types.split())


VIDEO_SUFFIXES = _suffixes(
    "3gp avi flv gif h264 h265 hevc m2t m2ts m4v mjpeg mjpg mkv mov mp4 mpeg mpg mts mxf ogv ts "
    "vob webm wmv"
)
PHOTO_SUFFIXES = _suffixes("apng avif bmp heic heif hif jfif jpeg jpg png tif tiff webp")
FEATURE_SUFFIXES = _suffixes("npy npz")
RAW_SUFFIXES = _suffixes("3fr arw cr2 cr3 dng gpr iiq nef orf raf rw2")  # These are not read.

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
            files = sorted(walk(path))
            wanted = [file for file in files if file.suffix.lower() in suffixes]
            _warn_of_raw_photos(files, wanted)
            found += wanted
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


def name_prefixes(stem: str) -> list[str]:
    """What a name may be without an ending that a tool added: v_a_rgb gives v_a, then v."""
    return [stem[: mark.start()] for mark in re.finditer(r"(?<=.)[_.\- ]", stem)][::-1]


def _warn_of_raw_photos(files: list[Path], wanted: list[Path]) -> None:
    """Cameras often save a JPEG beside each, and then nothing is missed."""
    covered = {file.with_suffix("") for file in wanted}
    raw = (file for file in files if file.suffix.lower() in RAW_SUFFIXES)
    if missed := [file for file in raw if file.with_suffix("") not in covered]:
        log.warning("Raw photos are passed over: %s. Export them as JPEG.", first_few(missed, 3))


def _is_passed_over(folder: str) -> bool:
    is_cache = _CACHE_FOLDER.fullmatch(folder) is not None
    return is_cache or folder.startswith(".") or folder in _SYSTEM_FOLDERS
