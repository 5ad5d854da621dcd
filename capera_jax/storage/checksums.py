"""How a stored file shows that it is as we wrote it. One stored without a checksum is trusted."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from capera_jax.storage import files

KEY = "checksum"


def signed(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A JSON object, with a checksum of its other fields."""
    return {**fields, KEY: files.digest(fields)}


def is_intact(stored: Mapping[str, Any]) -> bool:
    fields = {name: value for name, value in stored.items() if name != KEY}
    return KEY not in stored or stored[KEY] == files.digest(fields)


def of_files(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Of those that exist."""
    return {name: files.file_digest(folder / name) for name in names if (folder / name).exists()}


def changed(folder: Path, digests: Mapping[str, str]) -> list[str]:
    """The files that are missing or differ from what `of_files` gave."""
    now = of_files(folder, digests)
    return [name for name, digest in digests.items() if now.get(name) != digest]


def write_beside(path: Path) -> None:
    """For a file whose format has no room for one."""
    files.write_bytes(beside(path), files.file_digest(path).encode())


def matches_beside(path: Path) -> bool:
    return beside(path).read_bytes() == files.file_digest(path).encode()


def beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")
