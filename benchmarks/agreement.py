"""How far this device's bfloat16 values and gradients are from its exact float32 ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.dnc import PER_LANE, in_lanes
from benchmarks.rates import Result
from benchmarks.workload import Sizes, Training
from capera_jax.models import layers
from capera_jax.models.array_types import Array, PyTree

TOLERANCE = 0.1  # Rounding gives a few hundredths. A wrong mask or layout gives about 1.
HEADS = (4, 197, 12, 64)  # TimeSformer's, whose odd length has to be padded.


def value_and_gradients(function: Callable[..., Array], x: PyTree, *others: Any) -> PyTree:
    def both(x: PyTree, *others: Any) -> PyTree:
        value, pull = jax.vjp(lambda x: function(x, *others).astype(jnp.float32), x)
        return value, pull(jax.random.normal(jax.random.key(0), value.shape))

    return jax.device_get(jax.jit(both)(x, *others))


def exactly(function: Callable[..., Array], x: PyTree, *others: Any) -> PyTree:
    """By default, a GPU rounds the operands of a float32 product to TF32."""
    with jax.default_matmul_precision("highest"):
        return value_and_gradients(function, x, *others)


def errors(found: PyTree, expected: PyTree, prefix: str = "") -> Result:
    """The relative error of the value, and of the worst gradient. NaN if any number is."""

    def relative(a: np.ndarray, b: np.ndarray) -> float:
        a, b = a.astype(np.float64), b.astype(np.float64)
        return float(np.linalg.norm(a - b) / np.linalg.norm(b))

    value, *gradients = jax.tree.leaves(jax.tree.map(relative, found, expected))
    return {f"{prefix}value_error": value, f"{prefix}gradient_error": float(np.max(gradients))}


def attention(masked: bool) -> Result:
    """The path that the models take here, against the unfused one in both precisions."""
    query, key, value = jax.random.normal(jax.random.key(1), (3, *HEADS), jnp.bfloat16)
    # With logits well under zero, a padded key that was not hidden would take most of the weight.
    heads = query + 1, key - 1, value
    visible = np.tri(HEADS[1], dtype=bool)[None, None] if masked else None

    def attend(heads: tuple[Array, Array, Array], bias: Any = None) -> Array:
        return layers.attend(*heads, bias=bias, visible=visible)

    unfused = partial(attend, bias=0.0)  # Attention with a bias is never fused.
    found = value_and_gradients(attend, heads)
    return (
        {"fused": layers.fusable(query, key, masked)}
        | errors(found, exactly(unfused, jax.tree.map(jnp.float32, heads)))
        | errors(found, value_and_gradients(unfused, heads), "unfused_")
    )


def captioner(sizes: Sizes) -> Result:
    """From frames to log-probabilities, at full width. Two layers of each kind compile quickly."""
    shallow = replace(
        sizes, backbone=sizes.backbone.clone(layers=2), decoder=sizes.decoder.clone(layers=2)
    )
    narrow, wide = (Training(shallow, 2, True, dtype) for dtype in (jnp.bfloat16, jnp.float32))
    variables = wide.state().variables

    def logprobs(model: Any, params: PyTree, *batch: Any) -> Array:
        return model.apply(variables | {"params": params}, *batch)

    arguments = variables["params"], *wide.batch
    found = value_and_gradients(partial(logprobs, narrow.model), *arguments)
    return errors(found, exactly(partial(logprobs, wide.model), *arguments))


def dnc(sizes: Sizes) -> Result:
    lanes = in_lanes(np.random.default_rng(0).random((PER_LANE, *sizes.videos[1:]), np.float32))
    variables = jax.jit(sizes.dnc.init)(jax.random.key(0), lanes)

    def contexts(dtype: Any, *arguments: Any) -> Array:
        return sizes.dnc.clone(dtype=dtype).apply(*arguments)[0]

    found = value_and_gradients(partial(contexts, jnp.bfloat16), variables, lanes)
    return errors(found, exactly(partial(contexts, jnp.float32), variables, lanes))


def agrees(result: Result) -> bool:
    return all(value < TOLERANCE for name, value in result.items() if name.endswith("_error"))
