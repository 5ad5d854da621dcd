"""Writes our own variables as safetensors files, and reads them back."""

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
    """Returns the content of a file that holds a tree, with its paths as the tensors' names."""
    flat = traverse_util.flatten_dict(tree, sep="/")
    arrays = {name: np.asarray(array, order="C") for name, array in flat.items()}
    return safetensors.numpy.save(arrays)


def read_arrays(path: Path) -> dict[str, Any]:
    """Returns the tree that `as_safetensors` wrote, from a local file or a bucket."""
    try:
        if files.in_bucket(path):
            flat = safetensors.numpy.load(path.read_bytes())
        else:
            flat = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise damaged(path) from error
    return traverse_util.unflatten_dict(flat, sep="/")


def in_dtype(variables: dict[str, Any], dtype: str) -> dict[str, Any]:
    """Casts the parameters to this type. Constants, such as means, keep their precision."""
    return {
        name: jax.tree.map(lambda x: np.asarray(x, jnp.dtype(dtype)), tree)
        if name == "params"
        else tree
        for name, tree in variables.items()
    }


def to_float32(variables: dict[str, Any]) -> dict[str, Any]:
    """Casts the parameters to float32, which they are in memory however they were stored."""
    return in_dtype(variables, "float32")
