"""Our own variables as safetensors files."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from capera_jax import files
from capera_jax.errors import InputError


def write_arrays(path: Path, tree: dict[str, Any]) -> None:
    flat = traverse_util.flatten_dict(tree, sep="/")
    arrays = {name: np.asarray(array, order="C") for name, array in flat.items()}
    files.write_bytes(path, safetensors.numpy.save(arrays))


def read_arrays(path: Path) -> dict[str, Any]:
    try:
        if files.in_bucket(path):
            flat = safetensors.numpy.load(path.read_bytes())
        else:
            flat = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error
    return traverse_util.unflatten_dict(flat, sep="/")
