"""Model FLOP utilisation: the arithmetic that a step needs, over what the devices could do."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax

from capera_jax.models.caption_model import Batch
from capera_jax.nn.variables import FROZEN, Variables
from capera_jax.parallel import devices
from capera_jax.training.peaks import PEAKS, chip


def peak_flops() -> float | None:
    """Returns the peak FLOP/s of all the devices together, or None if their kind is unknown."""
    peak = PEAKS.get(chip(devices.target().device_kind))
    return peak and peak * 1e12 * jax.device_count()


def count_flops(jaxpr: Any) -> float:
    """Counts the FLOPs of products and convolutions. A loop of unknown length gives NaN."""
    total = 0.0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        inputs: list[Any] = [getattr(variable.aval, "shape", ()) for variable in equation.invars]
        if name == "dot_general":
            (summed, _), _ = params["dimension_numbers"]
            total += 2 * equation.outvars[0].aval.size * math.prod(inputs[0][i] for i in summed)
        elif name == "conv_general_dilated":
            outputs = inputs[1][params["dimension_numbers"].rhs_spec[0]]
            total += 2 * equation.outvars[0].aval.size * math.prod(inputs[1]) / outputs
        elif name.startswith("dot_product_attention"):  # cuDNN's: [..., tokens, heads, size].
            total += 4 * math.prod(inputs[0]) * inputs[1][-3]
        elif name == "shard_map":  # Its body is the work on one piece of the result.
            body = params["jaxpr"]
            total += count_flops(body) * equation.outvars[0].aval.size / body.outvars[0].aval.size
        elif name == "cond":
            total += _branch_flops(params["branches"], params.get("branches_platforms"))
        elif inner := sum(count_flops(p) for p in params.values() if hasattr(p, "eqns")):
            total += inner * (math.nan if name == "while" else params.get("length", 1))
    return total


def _branch_flops(branches: Sequence[Any], platforms: Sequence[Any] | None) -> float:
    """Counts the branch that this platform takes or, if the data decides, the costliest one."""
    if platforms is None:
        return max(map(count_flops, branches), key=lambda flops: (math.isnan(flops), flops))
    here = devices.target().platform.replace("gpu", "cuda")
    taken = next(i for i, names in enumerate(platforms) if names is None or here in names)
    return count_flops(branches[taken])


def flop_counter(model: nn.Module, variables: Variables) -> Callable[[Batch], float]:
    """Returns a function that gives a step's FLOPs for a batch, or 0 if they are unknown.

    A step counts as three forward passes, or as two if the model has frozen weights.
    """
    passes = 2 if FROZEN in variables else 3

    @functools.cache
    def count(shapes: tuple[jax.ShapeDtypeStruct, ...], structure: Any) -> float:
        part = jax.tree.unflatten(structure, shapes)
        forward = functools.partial(model.apply, method="all_parts")
        flops = count_flops(jax.make_jaxpr(forward)(variables, *part, jax.random.key(0)))
        return 0 if math.isnan(flops) else passes * flops

    def step_flops(batch: Batch) -> float:
        arrays, structure = jax.tree.flatten(batch)
        shapes = tuple(jax.ShapeDtypeStruct(array.shape[1:], array.dtype) for array in arrays)
        return len(arrays[0]) * count(shapes, structure)

    return step_flops
