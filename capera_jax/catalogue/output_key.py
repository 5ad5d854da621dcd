"""Digests what the outputs depend on, apart from the changes that a `Store` notes by itself."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path

from capera_jax.catalogue.contents import Contents
from capera_jax.storage import files

PACKAGE = Path(__file__).parents[1]


def output_key(contents: Contents, folder: Path) -> str:
    """Returns a digest that changes when the same moments would give other outputs."""
    unreadable = [(str(file.name), file.problem) for file in contents.unreadable]
    paths = contents.online_paths
    links = _links(paths, folder.resolve())
    return files.digest([code_digest(), contents.has_places, unreadable, [*paths.values()], links])


def _links(paths: Mapping[str, str | None], folder: Path) -> list[str]:
    """Returns the way to each folder of footage, which changes when the catalogue is moved."""

    def way_to(parent: str) -> str:
        try:
            return os.path.relpath(parent + os.sep, folder)
        except ValueError:  # On Windows, no relative path leads to another drive.
            return parent

    parents = {path.rpartition(os.sep)[0] for path in paths.values() if path}
    return [way_to(parent) for parent in sorted(parents)]


@functools.cache
def code_digest() -> str:
    """Returns a digest of the package's code and templates, which a version number may not show."""
    sources = sorted([*PACKAGE.rglob("*.py"), *PACKAGE.glob("*/templates/*.*")])
    return files.digest([files.bytes_digest(source.read_bytes()) for source in sources])
