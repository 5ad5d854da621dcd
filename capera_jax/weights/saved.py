"""Our own variables as safetensors files."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util

from capera_jax.errors import damaged
from capera_jax.storage import files


def as_safetensors(tree: dict[str, Any]) -> bytes:
    flat = traverse_util.flatten_dict(tree, sep="/")
    arrays = {name: np.asarray(array, order="C") for name, array in flat.items()}
    return safetensors.numpy.save(arrays)


def read_arrays(path: Path) -> dict[str, Any]:
    try:
        if files.in_bucket(path):
            flat = safetensors.numpy.load(path.read_bytes())
        else:
            flat = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise damaged(path) from error
    return traverse_util.unflatten_dict(flat, sep="/")


def in_dtype(variables: dict[str, Any], dtype: str) -> dict[str, Any]:
    """With the parameters in this type. Constants, such as means, keep their precision."""
    return {
        name: jax.tree.map(lambda x: np.asarray(x, jnp.dtype(dtype)), tree)
        if name == "params"
        else tree
        for name, tree in variables.items()
    }


def to_float32(variables: dict[str, Any]) -> dict[str, Any]:
    """Parameters are float32 in memory, however they were stored."""
    return in_dtype(variables, "float32")
