"""Reads a video's split from the names that people give to train, val and test."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from capera_jax.errors import InputError
from capera_jax.storage.files import digest

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}


def parse_split(name: Any, where: str) -> str | None:
    """Returns "train", "val" or "test" for any usual name of that split, and None for None."""
    if name is None:
        return None
    if str(name).lower() not in SPLIT_NAMES:
        raise InputError(f"{where}: the split is {name!r}. Use train, val or test.")
    return SPLIT_NAMES[name.lower()]


def split_in_name(name: str) -> str | None:
    """Returns the split in a name such as captions_val2017, if it has exactly one."""
    words = re.findall("[a-z]+", name.lower())
    found = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None


def split_of_caption_file(path: Path) -> str | None:
    """Returns the split that a caption file's name gives, or else the folder that holds it."""
    return split_in_name(path.stem) or SPLIT_NAMES.get(path.parent.name.lower())


def by_folder(paths: Iterable[str]) -> dict[str, str]:
    """Returns each path's split in Hugging Face's layout, or {} for any other layout.

    A train/ folder alone does not count, since that is where Hugging Face keeps an undivided set.
    """
    splits = {}
    for path in paths:
        folder, slash, _ = path.removeprefix("data/").lower().partition("/")
        if not (slash and folder in SPLIT_NAMES):
            return {}
        splits[path] = SPLIT_NAMES[folder]
    return {} if set(splits.values()) == {"train"} else splits


def implied_by_folders(paths: Iterable[str]) -> dict[str, str]:
    """Returns the splits that folders at any depth name, as in videos/train2017/a.mp4.

    They count only if every file has one, and they are train and at least one more.
    """
    splits = {}
    for path in paths:
        if not (split := split_in_name(posixpath.dirname(path))):
            return {}
        splits[path] = split
    return splits if has_held_out_split(splits.values()) else {}


def has_held_out_split(splits: Iterable[str]) -> bool:
    """Returns whether these splits are train and at least one more."""
    return set(splits) > {"train"}


def stable_fraction(name: str) -> float:
    """Hashes a name to a number in [0, 1), so that adding files changes no other file's split."""
    return int(digest(name), 16) / 16**16


def hashed_split(video: str) -> str:
    """Assigns a video to train, val or test by a hash of its id, in shares of 80/10/10."""
    fraction = stable_fraction(video)
    return "train" if fraction < 0.8 else "val" if fraction < 0.9 else "test"
