"""Reads precomputed features from `.npy` and `.npz` files, or from the groups of an HDF5 file."""

import threading
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Float32

from capera_jax.errors import InputError, MediaError

FeatureRows = Float32[np.ndarray, "rows width"]
_USUAL_NAMES = ("features", "feature", "feats", "feat", "embeddings", "embedding")
# NumPy reads a header with `ast`, which in Python 3.11 can raise if two threads use it at once.
_header_lock = threading.Lock()


def read_features(path: Path, group: str | None = None) -> FeatureRows:
    """Returns one video's features, from a NumPy file or from `group` of an HDF5 file."""
    name = f"{path}" if group is None else f"{path}, {group}"
    try:
        array = _read_numpy(Path(path)) if group is None else _read_group(path, group)
    except (OSError, EOFError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise MediaError(f"{name}: {getattr(error, 'strerror', None) or error}.") from None
    if array.ndim > 2:  # Extractors leave a batch axis, or pooled axes, of length one.
        array = array.squeeze()
    if array.ndim == 1:  # It is a pooled embedding.
        array = array[None]
    if array.ndim != 2 or array.size == 0 or array.dtype.kind not in "fiu":
        found = f"{array.dtype} of shape {array.shape}"
        raise MediaError(f"{name}: expected numbers of shape (rows, width), found {found}.")
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, np.float32)
    if not np.isfinite(array).all():
        raise MediaError(f"{name}: some values are NaN or infinite. Compute the features again.")
    return array


def open_hdf5(path: Path) -> Any:
    """Opens an HDF5 file for reading. Only this needs h5py, so captioning runs without it."""
    try:
        import h5py
    except ImportError:
        raise InputError(
            f"{path} is an HDF5 file, and reading it needs the package h5py, which is missing or "
            "does not load. Install it with `pip install h5py`."
        ) from None
    return h5py.File(path, "r", locking=False)


def hdf5_groups(path: Path) -> list[str]:
    """Returns the names at the top level of an HDF5 file, which has one for each video."""
    try:
        with open_hdf5(path) as file:
            return list(file)
    except OSError as error:
        raise MediaError(f"{path}: not a whole HDF5 file ({error}). Copy it again.") from None


def _read_numpy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        start = file.read(6)
    if not start.startswith((b"\x93NUMPY", b"PK")):
        raise ValueError("not a .npy file; save one array with numpy.save")
    try:
        if not start.startswith(b"PK"):
            with _header_lock:  # Mapping checks the header against the file's size.
                mapped = np.load(path, mmap_mode="r")
            return np.array(mapped)
        with _header_lock, path.open("rb") as file, np.load(file) as archive:
            arrays = {key: array for key, array in archive.items() if isinstance(array, np.ndarray)}
    except (OverflowError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise ValueError(f"its header is damaged ({error})") from None
    except (ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cut off, or not a plain array ({error})") from None
    return _features_among(arrays)


def _features_among(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """Picks the features out of an archive, which may also hold times or a frame rate."""
    named = [name for name in arrays if name.lower() in _USUAL_NAMES]
    tables = [name for name, array in arrays.items() if array.ndim >= 2]
    chosen = named or tables or list(arrays)
    if len(chosen) != 1:
        raise ValueError(f"expected one array, or one called features; found {list(arrays)}")
    return arrays[chosen[0]]


def _read_group(path: Path, group: str) -> np.ndarray:
    # The file is opened for each read, so that no handle is shared between threads or processes.
    with open_hdf5(path) as file:
        node = file[group]
        if isinstance(node, Mapping):
            arrays = {key: value for key, value in node.items() if getattr(value, "ndim", 0) >= 2}
            if len(arrays) != 1:
                raise ValueError(f"expected one 2-d dataset in the group, found {list(arrays)}")
            [node] = arrays.values()
        return np.asarray(node[()])


class TimedFeatures(NamedTuple):
    """A video's rows of features, which are equal slices of its duration in seconds."""

    rows: Float[np.ndarray, "rows width"]
    duration: float
