"""Decides when to use cuDNN's fused attention, which never stores the logits, and calls it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from capera_jax.nn.array_types import Array, Bool, Float
from capera_jax.parallel import devices
from capera_jax.parallel.sharding import BATCH_AXES, MESH_AXES

Heads = Float[Array, "*batch tokens heads size"]
Visible = Bool[Array, "#batch 1 queries keys"]

FEWEST_TOKENS = 64  # With fewer than one tile of the kernel, most work would be on padding.
LARGEST_HEAD = 128  # This is cuDNN's limit on Ampere GPUs.
# An older JAX has cuDNN compute a gradient for the mask, which is as large as the logits.
MASKS_SINCE = (0, 11, 1)


def fusable(query: Heads, key: Heads, masked: bool = False) -> bool:
    """Returns whether cuDNN has a kernel for this attention and its gradient that is worth it."""
    tokens, _, size = query.shape[-3:]
    device = devices.target()
    return (
        "NVIDIA" in device.device_kind
        and float(device.compute_capability) >= 8
        and query.dtype == jnp.bfloat16
        and query.shape == key.shape
        and tokens >= FEWEST_TOKENS
        and size <= LARGEST_HEAD
        and size % 8 == 0
        and (not masked or jax.__version_info__ >= MASKS_SINCE)
    )


def attend_fused(
    query: Heads, key: Heads, value: Heads, visible: Visible | None = None, kernel: Any = "cudnn"
) -> Heads:
    """Computes self-attention with a fused kernel, for any length and on any mesh."""
    flat = [x.reshape(-1, *x.shape[-3:]) for x in (query, key, value)]
    if visible is not None:
        visible = jnp.broadcast_to(visible, (len(flat[0]), *visible.shape[1:]))
    attend = on_each_device(partial(at_even_length, kernel=kernel), flat[0])
    return attend(*flat, visible).reshape(query.shape)


def at_even_length(
    query: Heads, key: Heads, value: Heads, visible: Visible | None, kernel: Any
) -> Heads:
    """Pads an odd length with a token of zeros, since the gradient's kernel refuses one.

    The true lengths hide it as a key. As a query it attends like any other and is then dropped:
    a row that the kernel skipped, or that saw nothing, could bring NaN into the gradient.
    """
    batch, tokens = query.shape[:2]
    none, more = (0, 0), (0, tokens % 2)
    if visible is not None:
        visible = jnp.pad(visible, (none, none, more, more), constant_values=True)
    query, key, value = (jnp.pad(x, (none, more, none, none)) for x in (query, key, value))
    lengths = jnp.full(batch, tokens, jnp.int32)
    mixed = jax.nn.dot_product_attention(
        query, key, value, mask=visible, key_value_seq_lengths=lengths, implementation=kernel
    )
    return mixed[:, :tokens]


def on_each_device(attend: Callable[..., Heads], query: Heads) -> Callable[..., Heads]:
    """Gives each device of the query's mesh its own rows and heads, where those divide.

    JAX's rule for partitioning the kernel does not tie the keys, the mask or the lengths to the
    query, so the compiler would be free to cut each in another way.
    """
    mesh = jax.typeof(query).sharding.mesh
    if mesh.size <= 1:
        return attend

    def dividing(size: int, *axes: str) -> tuple[str, ...] | None:
        return None if size % math.prod(mesh.shape[axis] for axis in axes) else axes

    rows = dividing(len(query), *BATCH_AXES)
    spec = PartitionSpec(rows, None, dividing(query.shape[2], MESH_AXES["heads"]))
    in_specs = (spec, spec, spec, PartitionSpec(rows))
    return jax.shard_map(attend, mesh=mesh, in_specs=in_specs, out_specs=spec, check_vma=False)
