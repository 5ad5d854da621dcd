"""Reads NumPy's `.npy` format from many threads."""

import io
import threading
from pathlib import Path

import numpy as np

# NumPy reads a header with `ast`, which in Python 3.11 can raise if two threads use it at once.
_parsing = threading.Lock()


def load(path: Path) -> np.ndarray:
    """Mapping checks the header against the file's size before anything is allocated."""
    with _parsing:
        mapped = np.load(path, mmap_mode="r")
    return np.array(mapped)


def view(content: bytes) -> np.ndarray:
    """Of what `np.save` wrote. `np.load` would copy it while holding the GIL."""
    header = io.BytesIO(content)
    np.lib.format.read_magic(header)
    with _parsing:
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(header)
    return np.ndarray(shape, dtype, content, header.tell(), order="F" if fortran else "C")
