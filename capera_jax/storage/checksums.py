"""Checksums that show a stored file to be as we wrote it. A file without one is trusted."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from capera_jax.storage import files

KEY = "checksum"


def signed(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a JSON object with these fields and their checksum."""
    return {**fields, KEY: files.digest(fields)}


def is_intact(stored: Mapping[str, Any]) -> bool:
    """Returns whether a JSON object matches its checksum, or has none."""
    fields = {name: value for name, value in stored.items() if name != KEY}
    return KEY not in stored or stored[KEY] == files.digest(fields)


def of_files(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Returns the digest of each of these files that exists."""
    return {name: files.file_digest(folder / name) for name in names if (folder / name).exists()}


def changed(folder: Path, digests: Mapping[str, str]) -> list[str]:
    """Returns the names of the files that are missing or differ from what `of_files` gave."""
    now = of_files(folder, digests)
    return [name for name, digest in digests.items() if now.get(name) != digest]
