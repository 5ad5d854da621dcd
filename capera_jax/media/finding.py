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
# A cache's folder is named for its format and key. Nothing in it is a user's footage or features.
_CACHE_FOLDER = re.compile(r"v\d+-[0-9a-f]{16}")


def find_media(
    paths: Iterable[str | Path], suffixes: Collection[str] = VIDEO_SUFFIXES | PHOTO_SUFFIXES
) -> list[Path]:
    """Replaces each folder among the paths by the files under it that have one of the suffixes."""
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
    """Yields every file under a folder, except hidden files, system folders and our caches."""
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real in visited:  # Links may lead in a circle.
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not _is_skipped(name))
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def name_prefixes(stem: str) -> list[str]:
    """Returns a name without each ending that a tool may have added: v_a_rgb gives v_a and v."""
    return [stem[: mark.start()] for mark in re.finditer(r"(?<=.)[_.\- ]", stem)][::-1]


def _warn_of_raw_photos(files: list[Path], wanted: list[Path]) -> None:
    """Warns of skipped raw photos, unless the camera saved a JPEG beside them."""
    with_twin = {file.with_suffix("") for file in wanted}
    raw = (file for file in files if file.suffix.lower() in RAW_SUFFIXES)
    if missed := [file for file in raw if file.with_suffix("") not in with_twin]:
        log.warning("Raw photos are passed over: %s. Export them as JPEG.", first_few(missed, 3))


def _is_skipped(folder: str) -> bool:
    is_cache = _CACHE_FOLDER.fullmatch(folder) is not None
    return is_cache or folder.startswith(".") or folder in _SYSTEM_FOLDERS
