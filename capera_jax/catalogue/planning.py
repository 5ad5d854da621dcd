"""Works out what a catalogue lacks of some footage, and has the pipeline make only that."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from capera_jax.catalogue.models import Models
from capera_jax.catalogue.picture_reader import PictureReader, joined
from capera_jax.catalogue.records import Copy, EventResult, Method, Pictures
from capera_jax.catalogue.store import Store
from capera_jax.errors import MediaError
from capera_jax.inference import events
from capera_jax.inference.pipeline import AnalysedEvent, Job, failed_job
from capera_jax.media.spans import Span, rounded
from capera_jax.media.stream import FrameStream
from capera_jax.media.video import Video


class Analysis(NamedTuple):
    """What is to be stored of some footage. `pictures` has only those that were missing."""

    duration: float
    method: Method
    events: list[EventResult]
    pictures: dict[Span, Pictures]


class RoundedSpans(frozenset[Span]):
    """Stored spans, among which a span that has just been found counts to the millisecond."""

    def __contains__(self, span: Span) -> bool:  # type: ignore[override]
        return super().__contains__(span) or super().__contains__(rounded(span))


@dataclass(frozen=True)
class FilePlan:
    """What is to be made of one file. It is plain data, so another machine can carry it out."""

    copy: Copy
    method: Method
    intact: RoundedSpans  # These have their pictures already.
    listed: Sequence[Span] = ()  # These identify stored moments, so they are kept exactly.
    stored: Sequence[EventResult] = ()  # If the text is there already, only pictures are made.
    merges_windows: bool = False

    def job(self, models: Models) -> Job:
        """Returns the pipeline's job, and loads the models that it needs."""
        path = self.copy.path
        job_fields: dict[str, Any] = {}
        try:
            job_fields["file_bytes"] = path.stat().st_size
            if not models.seconds_loading:  # No model is loaded for a file that cannot open.
                video = _open_video(path)
                job_fields["open"] = lambda: video
        except OSError as error:
            return failed_job(path, MediaError(f"{error.strerror}."))
        except MediaError as error:
            return failed_job(path, error)
        job = replace(self._job_for_text(models), **job_fields)
        if self.listed and all(span in self.intact for span in self.listed):
            return job
        reader = models.pictures
        skipped = () if self.merges_windows else self.intact  # A window may join an event.
        return replace(job, readers=[reader, *job.readers], skipped={reader: skipped})

    def _job_for_text(self, models: Models) -> Job:
        path = self.copy.path
        if not self.stored and self.method.kind != "events":
            return models.caption_job(path, self.listed)
        finder = events.listed(self.listed) if self.stored else models.shots
        return Job(path, partial(_open_video, path), finder, [])

    def analysis(self, results: Sequence[AnalysedEvent], duration: float) -> Analysis:
        """Puts the results of its job together."""
        parts = [self._parts(result) for result in results]
        if self.merges_windows:
            runs = itertools.groupby(parts, lambda pair: pair[0].text)
            parts = [_merged(list(run)) for _, run in runs]
        found = [event for event, _ in parts]
        pictures = {event.span: own for event, own in parts if own}
        return Analysis(duration, self.method, list(self.stored or found), pictures)

    def _parts(self, result: AnalysedEvent) -> tuple[EventResult, Pictures | None]:
        span = result.span if self.listed else rounded(result.span)
        event, pictures = EventResult(*span), None
        for reader, output in result.results.items():
            if isinstance(reader, PictureReader):
                pictures = output
            else:
                event = EventResult(*span, *output[0])
        return event, pictures


def _merged(windows: Sequence[tuple[EventResult, Pictures | None]]) -> tuple[EventResult, Pictures]:
    """Makes one event of neighbouring windows that have the same caption."""
    first, last = windows[0][0], windows[-1][0]
    logprob = statistics.fmean(event.logprob or 0 for event, _ in windows)
    probabilities = [event.probability for event, _ in windows if event.probability is not None]
    probability = statistics.fmean(probabilities) if probabilities else None
    pictures = joined([own for _, own in windows if own])
    return EventResult(first.start, last.end, first.text, logprob, probability), pictures


class Planner:
    """Compares what a catalogue has with what this run's models are to make."""

    def __init__(self, catalogue: Store, models: Models) -> None:
        self._catalogue, self._models = catalogue, models

    def analysed(self, digests: Sequence[str]) -> set[str]:
        """Returns the footage of which the catalogue has all that this run wants."""
        shown, wanted = self._catalogue.with_intact_pictures(digests), self._models.method
        if wanted.kind == "answers":
            return shown.keys() - self._catalogue.lacking_results(digests, wanted)
        final = {method for method in set(shown.values()) if method == self._method_for(method)}
        return {digest for digest, method in shown.items() if method in final}

    def spans(self, digest: str, method: Method | None) -> list[Span]:
        """Returns the spans of the events that this method gave."""
        return [event.span for event in self._catalogue.events(digest, method)] if method else []

    def plan(self, copy: Copy) -> FilePlan:
        """Plans the work on a file. It neither opens the file nor loads a model."""
        shown = self._catalogue.shown_method(copy.digest)
        method = self._method_for(shown)
        plan = FilePlan(copy, method, RoundedSpans(self._catalogue.intact_spans(copy.digest)))
        stored = self._catalogue.events(copy.digest, method)
        spans = [event.span for event in stored]
        if method.kind == "answers" and shown:
            spans = self.spans(copy.digest, shown)
            stored = [event for event in stored if event.span in spans]
            if len(stored) < len(spans):
                return replace(plan, listed=spans)
        if stored:
            return replace(plan, listed=spans, stored=stored)
        return replace(plan, merges_windows=method.kind != "events" and self._models.takes_windows)

    def _method_for(self, shown: Method | None) -> Method:
        """A run without captions keeps those that there are."""
        wanted = self._models.method
        return shown if shown and shown.kind != "events" and wanted.kind == "events" else wanted


def _open_video(path: Path) -> FrameStream:
    return FrameStream(partial(Video, path))
