"""Draws heatmaps of the memory slots that a trained DNC writes and reads during a video."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from capera_jax.annotations.records import Example
from capera_jax.data.layouts import Item, Layout
from capera_jax.families.dnc import DncFamily
from capera_jax.families.family import Family
from capera_jax.models.dnc.model import Carry, DncEncoder
from capera_jax.models.lanes import Lanes
from capera_jax.nn.variables import Variables
from capera_jax.pages.axes import Axis, Bar, Timeline, timeline, whole_step
from capera_jax.pages.rendering import data_uri, encoded

VIDEOS = 2
MAX_STEPS = 1024
COLOURS = {"Writes": (226, 106, 28), "Reads": (47, 128, 237)}  # Both show on white and on black.


class Heatmap(NamedTuple):
    """A picture of weights, with a row for each slot and a column for each step."""

    title: str
    image: str  # It is a data URI.
    peak: float


class MemoryMap(NamedTuple):
    """The heatmaps of one video, with its events on an axis of seconds and on one of steps."""

    item: Item
    seconds: Timeline
    steps: Timeline
    steps_drawn: int
    heatmaps: list[Heatmap]


def memory_maps(
    family: Family, variables: Variables, layout: Layout, examples: Sequence[Example]
) -> list[MemoryMap]:
    """Returns the maps of a few typical videos, or nothing for a model without a memory."""
    if not isinstance(family, DncFamily):
        return []
    items = _typical_videos(layout.items)
    # All the videos are padded to one shape, so that the scan is compiled only once.
    shape = (1, max(item.steps for item in items), max(len(item.events) for item in items))
    trace = jax.jit(partial(_access_weights, family.encoder()))
    maps = []
    for item in items:
        lanes, _ = layout.fill([item], shape)
        first_steps = jax.tree.map(lambda x: x[:, :MAX_STEPS], lanes)
        weights = trace(variables["params"]["encoder"], first_steps)
        steps = min(item.steps, MAX_STEPS)
        heatmaps = [
            _heatmap(title, np.asarray(array)[:steps])
            for title, array in zip(COLOURS, weights, strict=True)
        ]
        seconds = timeline([(e.start, e.end) for e in item.events], examples[item.index].duration)
        maps.append(MemoryMap(item, seconds, _step_timeline(item, steps), steps, heatmaps))
    return maps


def _typical_videos(items: Sequence[Item]) -> list[Item]:
    """Chooses videos of median length. It prefers several events, since the memory links them."""
    pool = [item for item in items if len(item.events) > 1] or items
    first = max((len(pool) - VIDEOS) // 2, 0)
    return sorted(pool, key=lambda item: item.steps)[first : first + VIDEOS]


def _access_weights(
    encoder: DncEncoder, params: Any, lane: Lanes
) -> tuple[Float[Array, "time slots"], Float[Array, "time slots"]]:
    """Returns the write weights after each step, and the read weights averaged over the heads."""

    def step(carry: Carry, time: Array) -> tuple[Carry, tuple[Array, Array]]:
        one_step = (jax.lax.dynamic_slice_in_dim(x, time, 1, axis=1) for x in lane[:-1])
        inputs = Lanes._make([*one_step, jnp.zeros((1, 1), jnp.int32)])
        outputs: Any = encoder.apply({"params": params}, inputs, carry)
        memory = outputs[1].memory
        return outputs[1], (memory.write_weights[0], memory.read_weights[0].mean(0))

    return jax.lax.scan(step, encoder.initial_carry(1), jnp.arange(lane.valid.shape[1]))[1]


def _heatmap(title: str, weights: Float[np.ndarray, "time slots"]) -> Heatmap:
    """Draws each weight as a pixel whose opacity is its share of the greatest weight."""
    weights = np.nan_to_num(weights).clip(0)
    peak = float(weights.max())
    image = Image.fromarray(np.round(255 * weights.T / (peak or 1)).astype(np.uint8))
    image.putpalette(COLOURS[title] * 256)
    png = encoded(image, "png", transparency=bytes(range(256)))
    return Heatmap(title, data_uri(png, "png"), peak)


def _step_timeline(item: Item, steps: int) -> Timeline:
    """Lays the events end to end, which is how the DNC reads them."""
    axis = Axis(0, steps)
    edges = np.cumsum([0, *item.lengths]).clip(max=steps)
    spans = [(start, end) for start, end in itertools.pairwise(edges) if start < steps]
    bars = [Bar(axis.position(start), axis.position(end - start)) for start, end in spans]
    return Timeline(bars, axis.ticks(whole_step))
