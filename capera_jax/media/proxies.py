"""Finds the files that repeat other footage: the proxies of videos, and the raw twins of JPEGs."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from capera_jax.media.file_kinds import PROXY_SUFFIXES
from capera_jax.media.finding import RAW_SUFFIXES, suffixes

_TWIN_SUFFIXES = suffixes("36p heic heif hif insp jfif jpeg jpg")
_EDITORS_PROXY = re.compile(r"(.+?)[ ._-]prox(?:y|ies)")
_GOPRO_PROXY = re.compile(r"gl(\w\w\d{4})")
_INSTA360_PROXY = re.compile(r"(pro_)?lrv_(\d{8}_\d{6})_\d\d_(\d+)")
_SONY_PROXY = re.compile(r"(.+)s\d\d")

# A folder and a file's stem, in lower case, since cameras and disks differ in that.
Name = tuple[Path, str]


def proxies_among(videos: Collection[Path]) -> set[Path]:
    """Returns the videos whose original is among them too. Any other may be the only copy."""
    wanted = {video: names for video in videos if (names := list(_originals(video)))}
    if not wanted:
        return set()
    originals = (video for video in videos if video.suffix.lower() not in PROXY_SUFFIXES)
    return _with_original(wanted, originals)


def proxies_beside(video: Path) -> list[Path]:
    """Returns the files in a video's folder that are named as its camera's proxies of it."""
    with contextlib.suppress(OSError):
        beside = (file for file in video.parent.iterdir() if file.suffix.lower() in PROXY_SUFFIXES)
        return sorted(proxies_among([video, *beside]) - {video})
    return []


def raw_twins_among(photos: Collection[Path]) -> set[Path]:
    """Returns the raw photos that have a JPEG or a HEIC of the same name beside them."""
    raw = (photo for photo in photos if photo.suffix.lower() in RAW_SUFFIXES)
    if not (wanted := {photo: [_name(photo)] for photo in raw}):
        return set()
    return _with_original(wanted, (p for p in photos if p.suffix.lower() in _TWIN_SUFFIXES))


def _with_original(wanted: dict[Path, list[Name]], originals: Iterable[Path]) -> set[Path]:
    """Returns each file for which an original with some content has one of the wanted names."""
    named = defaultdict[Name, list[Path]](list)
    for original in originals:
        folder, stem = _name(original)
        named[folder, stem].append(original)
        if folder.name.lower() in ("clip", "video", "original media"):
            named[folder.parent, f"originals/{stem}"].append(original)
    return {
        file
        for file, names in wanted.items()
        if any(_has_content(original) for name in names for original in named.get(name, ()))
    }


def _originals(video: Path) -> Iterator[Name]:
    """Yields each name that a video's original may have, if the video is named like a proxy.

    Where a format keeps its originals in a folder of their own, the stem begins "originals/".
    """
    folder, stem = _name(video)
    if video.suffix.lower() in PROXY_SUFFIXES:
        yield folder, stem
    if match := _GOPRO_PROXY.fullmatch(stem):
        yield from ((folder, f"g{codec}{match[1]}") for codec in "hsx")
    if match := _INSTA360_PROXY.fullmatch(stem):
        mode, time, number = match.groups("")
        yield from ((folder, f"{mode}vid_{time}_{lens}_{number}") for lens in ("00", "10"))
    if match := _EDITORS_PROXY.fullmatch(stem):
        stem = match[1]
        yield folder, stem
    role = folder.name.lower()
    if role == "sub" and (match := _SONY_PROXY.fullmatch(stem)):
        yield folder.parent, f"originals/{match[1]}"
    if role in ("proxy", "proxies"):
        yield folder.parent, stem
        yield folder.parent, f"originals/{stem}"  # Panasonic's P2 has PROXY beside VIDEO.
    if role == "proxy media":  # Final Cut Pro has it within "Transcoded Media".
        yield folder.parent.parent, f"originals/{stem}"


def _name(file: Path) -> Name:
    return file.parent, file.stem.lower()


def _has_content(file: Path) -> bool:
    with contextlib.suppress(OSError):
        return file.stat().st_size > 0
    return False
