"""Finds the videos whose media have the same content, while reading as little as possible."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from capera_jax.errors import MediaError
from capera_jax.media.feature_files import open_hdf5, read_features
from capera_jax.media.frame_folders import photos_in
from capera_jax.storage.files import bytes_digest, file_digest

T = TypeVar("T")
_SAMPLE_BYTES = 4096


class Location(NamedTuple):
    """The file, or the group in an HDF5 file, that holds one video's media."""

    path: str  # It is relative to the data set's folder.
    group: str | None = None


def find_copies(root: Path, media: Mapping[str, Location]) -> list[list[str]]:
    """Returns each group of two or more ids whose files, frames or features are identical."""
    return equal_groups(
        {name: (root / place.path, place.group) for name, place in media.items()},
        lambda item: _size(*item),
        lambda item: _sample_digest(*item),
        lambda item: _content_digest(*item),
    )


def equal_groups(items: Mapping[str, T], *measures: Callable[[T], Hashable]) -> list[list[str]]:
    """Returns the groups of names whose items agree in every measure. Give the cheapest first.

    An item that cannot be read is in no group. Preparing the data set reports it.
    """

    def subdivide(names: list[str], measure: Callable[[T], Hashable]) -> Iterator[list[str]]:
        by_value = defaultdict(list)
        for name in names:
            with contextlib.suppress(OSError, KeyError, ValueError, MediaError):
                value = measure(items[name])
                by_value[value].append(name)
        return (group for group in by_value.values() if len(group) > 1)

    groups = [list(items)]
    for measure in measures:
        groups = [part for group in groups for part in subdivide(group, measure)]
    return groups


def _size(path: Path, group: str | None) -> Hashable:
    if group is not None:
        return None
    if path.is_dir():
        return tuple(sorted(photo.stat().st_size for photo in photos_in(path)))
    if not (size := path.stat().st_size):  # Reading a pipe would wait for ever.
        raise MediaError(f"{path} is empty.")
    return size


def _sample_digest(path: Path, group: str | None) -> Hashable:
    """Hashes a small part, since all the feature files of a set may have the same size."""
    if group is not None:
        with open_hdf5(path) as file:
            node = file[group]
            members = node.values() if isinstance(node, Mapping) else [node]
            arrays = [member for member in members if getattr(member, "ndim", 0)]
            return tuple((array.shape, bytes_digest(array[:1].tobytes())) for array in arrays)
    if path.is_dir():
        return None
    with path.open("rb") as file:
        file.seek(path.stat().st_size // 2)
        return bytes_digest(file.read(_SAMPLE_BYTES))


def _content_digest(path: Path, group: str | None) -> Hashable:
    if group is not None:
        return bytes_digest(read_features(path, group).data)
    return tuple(sorted(map(file_digest, photos_in(path)))) if path.is_dir() else file_digest(path)
