"""Counts the floating-point operations of the accelerator benchmarks, and gives their rate."""

import jax

from benchmarks.parts import Result
from capera_jax.models.dnc.memory import interface_sizes
from capera_jax.models.dnc.model import DncEncoder
from capera_jax.models.transformer.model import TransformerDecoder
from capera_jax.training.utilisation import peak_flops


def with_rate(result: Result, flops: float) -> Result:
    """Adds the rate in TFLOP/s to a result, and its share of the device's peak if that is known."""
    rate, peak = flops / result["seconds"], peak_flops()
    # The work runs on one device, however many there are.
    share = {"utilisation": rate / peak * jax.device_count()} if peak else {}
    return result | {"tflops": rate / 1e12} | share


def search_flops(model: TransformerDecoder, tokens: int) -> int:
    """Counts the operations that the decoder needs to generate this many tokens."""
    return 2 * model.width * (12 * model.width * model.layers + model.vocabulary) * tokens


def dnc_flops(model: DncEncoder, shape: tuple[int, int, int]) -> int:
    """Counts the operations of the DNC encoder's forward and backward pass."""
    videos, steps, width = shape
    heads, size, slots = model.read_heads, model.controller, model.slots
    gates = 4 * size * (width + heads * model.slot_width + size)
    interface = size * sum(interface_sizes(model.slot_width, heads))
    access = slots * ((2 * heads + 1) * model.slot_width + 2 * heads * slots)
    return 6 * (gates + interface + access) * videos * steps
