"""Keeps pretrained weights in the form that a model multiplies, so that a start only maps them."""

from collections.abc import Callable, Sequence
from typing import Any

from flax import serialization, traverse_util

from capera_jax.nn.precision import PackedBfloat16
from capera_jax.nn.quantisation import Int8Kernel
from capera_jax.storage.cache import Cache, NamedArrays
from capera_jax.weights.trees import Tree

KINDS = {frozenset({"bits"}): PackedBfloat16, frozenset({"values", "scale"}): Int8Kernel}


def converted_once(
    cache: Cache, convert: Callable[[], Tree], code: Sequence[Any], *affects: Any
) -> Tree:
    """Returns the NumPy variables that `convert` gives, and calls it only if they are not cached.

    `code` holds what it runs without naming it, and `affects` must include the weights' digest.
    """

    def flattened() -> NamedArrays:
        return traverse_util.flatten_dict(serialization.to_state_dict(convert()), sep="/")

    arrays = cache.mapped("weights", flattened, [convert, *code], *affects)
    return _with_kernels(traverse_util.unflatten_dict(dict(arrays), sep="/"))


def _with_kernels(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if kind := KINDS.get(frozenset(tree)):
        return kind(**tree)
    return {name: _with_kernels(branch) for name, branch in tree.items()}
