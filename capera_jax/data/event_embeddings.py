"""Embeds a data set's videos as `index` embeds footage, and caches the embeddings."""

import contextlib
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from capera_jax.annotations.records import Example
from capera_jax.catalogue import vectors
from capera_jax.catalogue.picture_reader import PictureReader
from capera_jax.catalogue.records import CloseUp, Pictures
from capera_jax.config.settings import DecodeSettings
from capera_jax.data.cache_filling import Failures, fill_shards
from capera_jax.data.datasets import Split
from capera_jax.inference import events, pipeline
from capera_jax.inference.embedder import Embedder
from capera_jax.media.spans import Span
from capera_jax.media.stream import FrameStream
from capera_jax.media.video import Video
from capera_jax.parallel import hosts
from capera_jax.progress import ProgressBar
from capera_jax.storage import files
from capera_jax.storage.shards import Shards, write_shards

PooledMoment = tuple[Pictures, vectors.Vector]  # A moment's pictures, and its pooled embedding.
# The spans to embed of each video, by its index. A video with none is cut at its shots.
SpansByVideo = Mapping[int, Sequence[Span]]


def spans_of(video: Example) -> list[Span]:
    """Returns the spans of a video's events, or none if its one event is the whole of it."""
    spans = [(event.start, event.end) for event in video.events]
    return [] if spans == [(0, video.duration)] else spans


@dataclass(frozen=True)
class EventEmbeddings:
    """The embedded moments of some videos of a split."""

    spans: SpansByVideo
    failed: dict[int, str]  # The error of each video that could not be read, by its index.
    _names: dict[int, str]
    _shards: Shards

    @classmethod
    def of(cls, embedder: Embedder, split: Split, spans: SpansByVideo, title: str) -> Self:
        """Embeds the videos that the cache lacks. All hosts must call it, and share the work."""
        longest, indices = DecodeSettings().longest_event, list(spans)
        code = [_embed, "capera_jax.models.siglip"]
        folder = embedder.cache.folder(
            "embeddings", code, embedder.digest, embedder.precision, longest
        )
        names = {i: f"{split.examples[i].digest}-{files.digest(spans[i])}" for i in indices}

        def make(places: list[int]) -> Failures:
            wanted = {indices[place]: spans[indices[place]] for place in places}
            failed: Failures = {}

            def named() -> Iterator[tuple[str, np.ndarray]]:
                results = _embed(embedder, split, wanted, longest)
                label, hidden = f"embedding {title}", not hosts.is_leader()
                for index, result in ProgressBar(results, label, len(wanted), disable=hidden):
                    if isinstance(result, str):
                        failed[names[index]] = result
                    else:
                        yield names[index], result

            write_shards(folder, named())
            return failed

        shards, failed = fill_shards(folder, list(names.values()), make, f"Embeddings of {title}")
        errors = {index: failed[name] for index, name in names.items() if name in failed}
        return cls(spans, errors, names, shards)

    def clips(self, index: int) -> list[list[PooledMoment]]:
        """Returns the moments of each clip of a video: one for each span, or else all its shots."""
        pictures = _unpack(self._shards[self._names[index]])
        # A catalogue stores the pooled embeddings in half precision too.
        pooled = [one.astype(vectors.VECTOR).astype(np.float32) for one in vectors.pool(pictures)]
        moments = list(zip(pictures, pooled, strict=True))
        return [[moment] for moment in moments] if self.spans[index] else [moments]


def _embed(
    embedder: Embedder, split: Split, spans: SpansByVideo, longest: float
) -> Iterator[tuple[int, np.ndarray | str]]:
    """Yields each video's index with its packed moments, or with the reason that it has none."""
    reader, indices = PictureReader(embedder), iter(spans)

    def job(index: int) -> pipeline.Job:
        name = split.examples[index].id
        open_video = partial(FrameStream, partial(Video, split.media(index), name))
        finder = events.listed(spans[index]) if spans[index] else events.at_shots(longest)
        return pipeline.Job(Path(name), open_video, finder, [reader])

    moments: list[Pictures] = []
    with contextlib.closing(pipeline.analyse(map(job, spans))) as items:
        for item in items:
            if isinstance(item, pipeline.AnalysedEvent):
                moments.append(item.results[reader])
            else:
                yield next(indices), str(item.error) if item.error else _pack(moments)
                moments = []


def _pack(moments: Sequence[Pictures]) -> np.ndarray:
    """Returns the times and embeddings of a video's moments as the bytes of one array."""
    times, embeddings = zip(*(moment.with_close_ups() for moment in moments), strict=True)
    packed = io.BytesIO()
    np.save(packed, [(len(moment.frames), len(moment.close_ups)) for moment in moments])
    np.save(packed, np.concatenate(times))
    np.save(packed, np.concatenate(embeddings).astype(vectors.VECTOR))
    return np.frombuffer(packed.getvalue(), np.uint8)


def _unpack(packed: np.ndarray) -> list[Pictures]:
    stream = io.BytesIO(packed.tobytes())
    counts, times, embeddings = (np.load(stream) for _ in range(3))
    # The parts alternate between a moment's frames and its close-ups.
    ends = counts.cumsum()[:-1]
    parts = list(
        zip(np.split(times, ends), np.split(embeddings.astype(np.float32), ends), strict=True)
    )
    return [
        Pictures(*frames, thumbnail=b"", close_ups=list(map(CloseUp, *crops)))
        for frames, crops in zip(parts[::2], parts[1::2], strict=True)
    ]
