"""Anyone's own videos or photos, beside a `metadata.jsonl` or a `metadata.csv`."""

import math
import os
import unicodedata
from collections.abc import Callable
from pathlib import Path

from capera_jax import files
from capera_jax.annotations.metadata import metadata_files, read_metadata
from capera_jax.annotations.records import SPLITS
from capera_jax.data.sources.listing import Clip, Entry, Link, Listing, Missing, media_file, stamp
from capera_jax.derived import Derived


def folder_root(source: Path) -> Path:
    return source.parent if source.is_file() else source


def list_folder(source: Path) -> Listing:
    root = folder_root(source)
    splits: dict[str, list[Entry]] = {split: [] for split in SPLITS}
    for row in read_metadata(source):
        timed = any(event.end < math.inf for event in row.events)
        media = _media(root, row.file_name, timed)
        splits[row.split].append(Entry(row.file_name, media, row.events))
    return Listing(root, splits)


def folder_state(source: Path, listing: Callable[[], Listing], derived: Derived) -> str:
    """Changes when the listing would. It asks for the listing only if the metadata is new."""
    root = folder_root(source)
    metadata = [
        (folder, path.name, path.is_file() and os.access(path, os.R_OK) and files.file_digest(path))
        for folder, path in metadata_files(source).items()
        if path
    ]

    def listed() -> list[str]:
        return [entry.id for entries in listing().splits.values() for entry in entries]

    def state(name: str) -> str:
        try:
            return stamp(os.path.join(root, name))  # noqa: PTH118  # A Path takes twice as long.
        except (OSError, ValueError):
            return f"{_media(root, name).stamp}?"

    names = derived.of("folders").value("files", listed, metadata)
    return files.digest([metadata, [state(name) for name in names]])


def _media(root: Path, name: str, long: bool = False) -> Clip | Link | Missing:
    media = media_file(root, name, long)
    # Accented names are spelled in two ways, and copying from a Mac changes which.
    for form in ("NFC", "NFD"):
        if isinstance(media, Missing):
            media = media_file(root, unicodedata.normalize(form, name), long)
    return media
