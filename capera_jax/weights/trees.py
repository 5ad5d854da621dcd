"""Pieces of a Flax variable tree that several importers build alike."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from capera_jax.weights.tensors import Tensors

Tree = dict[str, Any]


def attention(qkv: Tree, out: Tree, heads: int) -> Tree:
    """`Attention`'s parameters from two linear layers; qkv's outputs are [3, heads, size]."""
    width = len(out["bias"])
    return {
        "qkv": {name: x.reshape(*x.shape[:-1], 3, heads, -1) for name, x in qkv.items()},
        "out": out | {"kernel": out["kernel"].reshape(heads, -1, width)},
    }


def mlp(tensors: Tensors, up: str, down: str, width: int, hidden: int) -> Tree:
    return {"up": tensors.linear(up, width, hidden), "down": tensors.linear(down, hidden, width)}


def stack(layers: Sequence[Any]) -> Any:
    """The variables of a scanned stack, from those of its layers."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *layers)


def pixel_statistics(mean: Any, std: Any) -> Tree:
    """A backbone's input constants, on the scale of 0 to 255: one number each, or R, G and B."""
    return {"mean": np.full(3, mean, np.float32), "std": np.full(3, std, np.float32)}
