"""The models' work on one file: its events, and their captions, embeddings and thumbnails."""

import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from capera_jax.catalogue.embedder import Embedder
from capera_jax.catalogue.ranking import gists
from capera_jax.catalogue.recipe import Recipe
from capera_jax.catalogue.records import Moment
from capera_jax.errors import refuse_if
from capera_jax.events import shots
from capera_jax.media.video import Video, clip_times
from capera_jax.report.page import encoded
from capera_jax.report.strips import thumbnail
from capera_jax.runs.assembly import Assembly
from capera_jax.runs.captioner import Captioner
from capera_jax.runs.config_files import DEFAULT_MODEL
from capera_jax.settings import DecodeSettings

FRAME_SECONDS = 3.0  # An event has a frame embedded for each part of at most this length.


class _Event(NamedTuple):
    start: float
    end: float
    caption: str = ""
    logprob: float | None = None


class _Sight(NamedTuple):
    times: list[float]
    frames: Float[np.ndarray, "frames width"]
    thumbnail: bytes


def _captioner(recipe: Recipe) -> Captioner:
    assembly = Assembly.open(recipe.model or DEFAULT_MODEL, recipe.overrides)
    refuse_if(
        assembly.family.parts.provenance.feature_width,
        f"{recipe.model} was trained on supplied features, and cannot read video. Choose "
        "another --model, or --nocaptions.",
    )
    return Captioner(assembly, "best", auto="decode.window" not in recipe.overrides)


class Watcher:
    def __init__(self, embedder: Embedder, recipe: Recipe | None) -> None:
        """Without a recipe there are no captions."""
        self._embedder, self._captioner = embedder, _captioner(recipe) if recipe else None

    def watch(self, path: Path, reached: Callable[[float], None]) -> tuple[float, list[Moment]]:
        """The duration, and the moments without their places. `reached` is told how far it is."""
        events, sights = [], []
        with Video(path) as video:
            for event in self._events(path):
                events.append(event)
                sights.append(self._sight(video, event))
                reached(event.end)
        summaries = gists([sight.times for sight in sights], [sight.frames for sight in sights])
        return video.duration, [
            Moment(*event, sight.thumbnail, sight.frames, gist)
            for event, sight, gist in zip(events, sights, summaries, strict=True)
        ]

    def _events(self, path: Path) -> Iterator[_Event]:
        if self._captioner:
            for said in self._captioner.stream(path):
                yield _Event(said.start, said.end, said.caption, said.logprob)
            return
        with Video(path) as video:
            for start, end in shots.events(video, DecodeSettings().longest_event):
                yield _Event(round(start, 3), round(end, 3))

    def _sight(self, video: Video, event: _Event) -> _Sight:
        count = max(math.ceil((event.end - event.start) / FRAME_SECONDS), 1)
        times, middle = clip_times(event.start, event.end, count), count // 2
        frames = video.frames(times, self._embedder.size, self._embedder.resample)
        first_half = list(itertools.islice(frames, middle + 1))
        picture = encoded(thumbnail(video, times[middle]), "webp", quality=60)  # On the way.
        return _Sight(times, self._embedder.frames(itertools.chain(first_half, frames)), picture)
