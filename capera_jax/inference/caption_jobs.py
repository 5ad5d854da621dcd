"""Makes the job for listed segments, and turns a job's results into captions."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from capera_jax.errors import InputError
from capera_jax.inference import events, pipeline
from capera_jax.inference.answers.reader import AnswerReader
from capera_jax.inference.caption_reader import CaptionReader
from capera_jax.inference.captions import Caption, with_fix
from capera_jax.inference.motion_reader import MOTION
from capera_jax.inference.pipeline import AnalysedEvent, Job
from capera_jax.inference.predictor import Hypothesis
from capera_jax.inference.segments import SegmentsFile
from capera_jax.media.geotags import read_geotags
from capera_jax.media.spans import Span, rounded

Reader = CaptionReader | AnswerReader


def listed_job(
    reader: Reader, listed: SegmentsFile, path: Path, array: np.ndarray | None, fps: float
) -> Job:
    """Returns the job for a file's listed segments. A mistake in them waits for the file's turn."""
    try:
        segments = listed.of(path)
    except InputError as error:
        return pipeline.failed_job(path, error)

    def within(footage: pipeline.Footage, foresee: events.Foresee) -> Iterator[Span]:
        return events.in_turn(segments.within(footage.duration, path), foresee)

    finder = within if segments.spans else reader.found_events
    return reader.job(path, finder, array, fps, segments.duration)


def until_error(items: Iterable[AnalysedEvent | pipeline.EndOfFile]) -> Iterator[AnalysedEvent]:
    """Yields a file's events, and then raises its error if it has one."""
    for item in items:
        if isinstance(item, AnalysedEvent):
            yield item
        elif item.error:
            raise item.error


def as_caption(event: AnalysedEvent, hypothesis: Hypothesis, prompt: str | None = None) -> Caption:
    """Returns the record of what was said of an event, with any motion that was measured."""
    text, logprob, probability = hypothesis
    camera, movers = event.results.get(MOTION) or (None, None)
    caption = Caption(str(event.job.path), *rounded(event.span), text, logprob)
    return replace(caption, camera=camera, movers=movers, prompt=prompt, probability=probability)


def placer(job: Job) -> Callable[[Caption], Caption]:
    """Returns a function that adds its place to a caption. The file's geotags are read once."""
    geotags = functools.cache(lambda: read_geotags(job.path))

    def place(caption: Caption) -> Caption:
        if job.is_array:
            return caption
        return with_fix(caption, geotags().fix(caption.start, caption.end))

    return place
