"""Lists rendered videos whose captions need motion (clips) or memory (stories) to get right."""

import functools
import random
from pathlib import Path

from capera_jax.annotations.records import SPLITS, Event
from capera_jax.data.sources.listing import Clip, Entry, Listing
from capera_jax.data.sources.rendering import (
    COLOURS,
    DIRECTIONS,
    GROUNDS,
    SHAPES,
    SIZE,
    VERSION,
    Shot,
    render,
)
from capera_jax.errors import InputError

HELD_OUT_FRACTION = 1 / 8  # The size of val, and of test, beside train.
_BYTES_A_SECOND = 8_000

_Scene = tuple[list[Shot], list[tuple[str, ...]]]


def list_synthetic(scene: str, examples: int) -> Listing:
    """Lists so many training videos, and some for val and test. None is rendered yet."""
    if scene not in _SCENES:
        raise InputError(f"data.scene is {scene!r}. Use one of: {', '.join(_SCENES)}.")
    if examples < 1:
        raise InputError(f"data.examples is {examples}. Ask for at least one training video.")
    counts = dict.fromkeys(SPLITS, max(round(examples * HELD_OUT_FRACTION), 2))
    counts["train"] = examples
    splits = {s: [_entry(scene, f"{s}_{i:05}.mp4") for i in range(counts[s])] for s in SPLITS}
    return Listing(Path(), splits)


def _entry(scene: str, name: str) -> Entry:
    shots, captions = _SCENES[scene](random.Random(name))
    length = shots[0].seconds
    events = tuple(Event(i * length, (i + 1) * length, texts) for i, texts in enumerate(captions))
    size = _BYTES_A_SECOND * length * len(shots)
    clip = Clip(name, repr((VERSION, shots)), size, functools.partial(render, shots))
    return Entry(name, clip, events, label=shots[0].ground)


def _clip(rng: random.Random) -> _Scene:
    shot = _shot(rng, rng.choice(list(COLOURS)), rng.choice(list(SHAPES)), radius=12, seconds=1)
    vehicle, way, ground = f"a {shot.colour} {shot.kind}", shot.direction, f"the {shot.ground}"
    captions = (
        f"{vehicle} moves {way} over {ground}",
        f"{vehicle} moves {way} across {ground}",
        f"{vehicle} is moving {way} over {ground}",
    )
    return [shot], [captions]


def _story(rng: random.Random) -> _Scene:
    """Draws a story in which "the same" and "another" cannot be told from one event alone."""
    colour, which = rng.choice(list(COLOURS)), "a"
    shots, captions = [], []
    for _ in range(rng.randint(3, 5)):
        shot = _shot(rng, colour, "car", radius=20, seconds=2)
        shots.append(shot)
        captions.append((f"{which} {colour} car drives over the {shot.ground}",))
        which = rng.choice(["the same", "another"])
        if which == "another":
            colour = rng.choice([other for other in COLOURS if other != colour])
    return shots, list(captions)


def _shot(rng: random.Random, colour: str, kind: str, radius: float, seconds: int) -> Shot:
    """Draws a shot whose camera is equally likely to be anywhere, whichever way it goes."""
    ground, direction = rng.choice(list(GROUNDS)), rng.choice(list(DIRECTIONS))
    x, y = rng.uniform(0, SIZE), rng.uniform(0, SIZE)
    return Shot(colour, kind, ground, direction, x, y, radius, seconds, rng.getrandbits(32))


_SCENES = {"clips": _clip, "stories": _story}
