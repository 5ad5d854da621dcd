"""Reads NumPy's `.npy` format from many threads."""

import contextlib
import io
import threading
import tokenize
from collections.abc import Iterator
from pathlib import Path

import numpy as np

# NumPy reads a header with `ast`, which in Python 3.11 can raise if two threads use it at once.
_one_at_a_time = threading.Lock()


@contextlib.contextmanager
def _parsing() -> Iterator[None]:
    try:
        with _one_at_a_time:
            yield
    except (OverflowError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise ValueError(f"its header is damaged: {error}") from None


def load(path: Path) -> np.ndarray:
    """Mapping checks the header against the file's size before anything is allocated."""
    with _parsing():
        mapped = np.load(path, mmap_mode="r")
    return np.array(mapped)


def load_archive(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file."""
    with _parsing(), path.open("rb") as file, np.load(file) as archive:
        return {name: array for name, array in archive.items() if isinstance(array, np.ndarray)}


def view(content: bytes) -> np.ndarray:
    """Of what `np.save` wrote. `np.load` would copy it while holding the GIL."""
    header = io.BytesIO(content)
    np.lib.format.read_magic(header)
    with _parsing():
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(header)
    return np.ndarray(shape, dtype, content, header.tell(), order="F" if fortran else "C")
