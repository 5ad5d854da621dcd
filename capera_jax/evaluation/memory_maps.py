"""Where a trained DNC writes and reads as it goes through a video."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from capera_jax.data.layouts import Item, Layout
from capera_jax.evaluation.results import Result
from capera_jax.families.dnc import DncFamily
from capera_jax.families.family import Family
from capera_jax.models.dnc.model import Carry, DncEncoder
from capera_jax.models.lanes import Lanes
from capera_jax.nn.variables import Variables
from capera_jax.pages.axes import Axis, Bar, Timeline, timeline, whole_step
from capera_jax.pages.rendering import data_uri

VIDEOS = 2
MAX_STEPS = 1024
COLOURS = {"Writes": (226, 106, 28), "Reads": (47, 128, 237)}  # Clear on white and on black.


class Picture(NamedTuple):
    title: str
    image: str
    peak: float


class Story(NamedTuple):
    events: list[Result]
    timeline: Timeline  # In seconds.
    steps: Timeline  # In the DNC's steps, where events lie end to end.
    drawn: int  # How many steps the pictures show.
    pictures: list[Picture]


def stories(
    encoder: DncEncoder, params: Any, layout: Layout, results: Sequence[Result]
) -> list[Story]:
    items = typical(layout.items)
    shape = (1, max(item.steps for item in items), max(len(item.events) for item in items))
    trace = jax.jit(partial(accesses, encoder))  # One shape, so one compilation.
    told = []
    for item in items:
        lanes, _ = layout.fill([item], shape)
        weights = trace(params, jax.tree.map(lambda x: x[:, :MAX_STEPS], lanes))
        drawn = min(item.steps, MAX_STEPS)
        pictures = [
            picture(title, np.asarray(array)[:drawn])
            for title, array in zip(COLOURS, weights, strict=True)
        ]
        events = [result for result in results if result.item.index == item.index]
        seconds = timeline([(e.start, e.end) for e in item.events], events[0].example.duration)
        told.append(Story(events, seconds, end_to_end(item, drawn), drawn, pictures))
    return told


def typical(items: Sequence[Item]) -> list[Item]:
    """Videos of middling length, and if possible of several events, since memory joins those."""
    pool = [item for item in items if len(item.events) > 1] or items
    first = max((len(pool) - VIDEOS) // 2, 0)
    return sorted(pool, key=lambda item: item.steps)[first : first + VIDEOS]


def accesses(
    encoder: DncEncoder, params: Any, lane: Lanes
) -> tuple[Float[Array, "time slots"], Float[Array, "time slots"]]:
    """The write weights and the heads' mean read weights, from the carry after each step."""

    def step(carry: Carry, time: Array) -> tuple[Carry, tuple[Array, Array]]:
        timed = (jax.lax.dynamic_slice_in_dim(x, time, 1, axis=1) for x in lane[:-1])
        inputs = Lanes._make([*timed, jnp.zeros((1, 1), jnp.int32)])
        encoded: Any = encoder.apply({"params": params}, inputs, carry)
        memory = encoded[1].memory
        return encoded[1], (memory.write_weights[0], memory.read_weights[0].mean(0))

    return jax.lax.scan(step, encoder.initial_carry(1), jnp.arange(lane.valid.shape[1]))[1]


def picture(title: str, weights: Float[np.ndarray, "time slots"]) -> Picture:
    """A pixel's opacity is its weight's share of the greatest."""
    weights = np.nan_to_num(weights).clip(0)
    peak = float(weights.max())
    image = Image.fromarray(np.round(255 * weights.T / (peak or 1)).astype(np.uint8))
    image.putpalette(COLOURS[title] * 256)
    return Picture(title, data_uri(image, "png", transparency=bytes(range(256))), peak)


def end_to_end(item: Item, steps: int) -> Timeline:
    axis, edges = Axis(0, steps), np.cumsum([0, *map(len, item.spans)]).clip(max=steps)
    spans = [(start, end) for start, end in itertools.pairwise(edges) if start < steps]
    bars = [Bar(axis.place(start), axis.place(end - start)) for start, end in spans]
    return Timeline(bars, axis.ticks(whole_step))


def memory_figures(
    family: Family, variables: Variables, layout: Layout, results: Sequence[Result]
) -> list[Story]:
    """Returns figures of where the model reads and writes its memory, if it has one."""
    if not isinstance(family, DncFamily):
        return []
    return stories(family.encoder(), variables["params"]["encoder"], layout, results)
