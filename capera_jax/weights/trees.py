"""Builds the parts of a Flax variable tree that several importers share."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from capera_jax.weights.tensors import Tensors

Tree = dict[str, Any]


def attention(qkv: Tree, out: Tree, heads: int) -> Tree:
    """Returns `Attention`'s parameters from two linear layers. qkv gives [3, heads, size]."""
    width = len(out["bias"])
    return {
        "qkv": {name: x.reshape(*x.shape[:-1], 3, heads, -1) for name, x in qkv.items()},
        "out": out | {"kernel": out["kernel"].reshape(heads, -1, width)},
    }


def mlp(tensors: Tensors, up: str, down: str, width: int, hidden: int) -> Tree:
    """Returns `Mlp`'s parameters from the two linear layers with these names."""
    return {"up": tensors.linear(up, width, hidden), "down": tensors.linear(down, hidden, width)}


def stack(layers: Sequence[Any]) -> Any:
    """Returns the variables of a scanned stack, given those of its layers."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *layers)


def pixel_statistics(mean: Any, std: Any) -> Tree:
    """Returns the constants for `Backbone.normalise`. Each is one number or RGB, from 0 to 255."""
    return {"mean": np.full(3, mean, np.float32), "std": np.full(3, std, np.float32)}
