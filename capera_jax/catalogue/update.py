"""Adds what is on the disk to a catalogue, a few files at a time. Nothing here deletes."""

import contextlib
import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from capera_jax import files
from capera_jax.annotations.segments import Span
from capera_jax.catalogue import geotags
from capera_jax.catalogue.card import READER, Card, decodes, stamps_of
from capera_jax.catalogue.models import Models
from capera_jax.catalogue.progress import Progress
from capera_jax.catalogue.records import (
    EVENTS_VERSION,
    Copy,
    Event,
    Method,
    Pictures,
    UnreadableFile,
    has_stamp,
    stamp_of,
)
from capera_jax.catalogue.store import Store
from capera_jax.errors import MediaError, printable
from capera_jax.media.finding import PHOTO_SUFFIXES
from capera_jax.media.video import Video
from capera_jax.media.whereabouts import whereabouts

# A file is recognised if its content is known: it is a copy, was touched, or has a new log.
SOUND = ("indexed", "unchanged", "moved", "recognised")
OUTCOMES = (*SOUND, "unreadable")
SECONDS_AT_ONCE = 300  # Of footage, in the short files that are analysed together.
log = logging.getLogger(__name__)


class _Analysis(NamedTuple):
    duration: float
    method: Method
    events: list[Event]
    pictures: dict[Span, Pictures]


class _Plan(NamedTuple):
    """What the catalogue has of some footage, and what is left for the models."""

    method: Method
    events: Iterable[Event] | None  # It is None where the captioner must run.
    asked: Sequence[Span]  # The captioner describes these spans. Without any, it finds the events.
    intact: set[Span]  # The spans whose pictures are stored.


class Update:
    def __init__(self, catalogue: Store, models: Models, card: Card) -> None:
        self._catalogue, self._models, self._card = catalogue, models, card
        self._wanted = models.method
        self._known = {(copy.path, copy.stamp): copy for copy in catalogue.copies()}

    def run(self) -> Counter[str]:
        """Returns how many files had each of the outcomes."""
        outcomes, pending = Counter[str](), []
        unreadable = {file.path: file for file in self._catalogue.unreadable()}
        for path in self._card.files:
            bad = unreadable.get(path)
            if bad and has_stamp(path, bad.stamp) and not decodes(path):
                outcomes[_unreadable(path, bad.problem)] += 1
            elif self._is_unchanged(path):
                outcomes["unchanged"] += 1
            else:
                pending.append(path)
        with Progress(pending, lambda: self._models.seconds_loading) as progress:
            for group in self._groups(pending, progress.lengths):
                ready: dict[Copy, _Analysis] = {}
                if len(group) > 1:
                    # After a failure each file is tried alone, so that the bad one is named.
                    with contextlib.suppress(MediaError, OSError):
                        ready = self._analyse_together(group)
                for path in group:
                    outcome = self._enter(path, ready, progress)
                    progress.finished(path, analysed=outcome == "indexed")
                    outcomes[outcome] += 1
        self._reread_outdated_geotags()
        return outcomes

    def _groups(self, paths: Sequence[Path], lengths: Mapping[Path, float]) -> Iterator[list[Path]]:
        """Yields the files in order: a long one alone, and short ones as many as fill a batch."""

        def at_most(path: Path) -> float:
            """A video whose header states no length may be of any length."""
            return lengths[path] or (0 if path.suffix.lower() in PHOTO_SUFFIXES else math.inf)

        group: list[Path] = []
        for path in paths:
            seconds = sum(map(at_most, (*group, path)))
            if group and (len(group) >= self._models.files_at_once or seconds > SECONDS_AT_ONCE):
                yield group
                group = []
            group.append(path)
        if group:
            yield group

    def _is_unchanged(self, path: Path) -> bool:
        stamp, log_stamp = stamps_of(path)
        copy = self._known.get((path, stamp))
        return copy is not None and copy.log_stamp == log_stamp and self._is_analysed(copy.digest)

    def _identified(self, path: Path) -> Copy:
        stamp = stamp_of(path)
        if not path.is_file():  # Reading a pipe would wait for ever.
            raise OSError("not an ordinary file")
        known = self._known.get((path, stamp))
        digest = known.digest if known else files.file_digest(path)
        copy = Copy(digest, path, self._card.name_of(path), stamp, stamps_of(path)[1])
        self._known[path, stamp] = copy  # So that no file is hashed twice.
        return copy

    def _reread_outdated_geotags(self) -> None:
        """It takes no model, so it is done for all that is online, under the paths or not."""
        for copy in self._catalogue.copies():
            is_outdated = not copy.log_stamp.startswith(READER) and not self._card.covers(copy.path)
            if is_outdated and copy.is_online():
                self._save(copy._replace(log_stamp=stamps_of(copy.path)[1]), None)

    def _spans(self, digest: str, method: Method | None) -> list[Span]:
        return [event.span for event in self._catalogue.events(digest, method)] if method else []

    def _is_analysed(self, digest: str) -> bool:
        shown = self._catalogue.shown_method(digest)
        spans = set(self._spans(digest, shown))
        if not shown or spans - self._catalogue.intact_spans(digest):
            return False
        if self._wanted.kind == "answers":
            return spans <= set(self._spans(digest, self._wanted))
        return shown == self._method_for(shown)

    def _method_for(self, shown: Method | None) -> Method:
        """A run without captions keeps those that there are."""
        if shown and shown.kind != "events" and self._wanted.kind == "events":
            return shown
        return self._wanted

    def _enter(self, path: Path, ready: Mapping[Copy, _Analysis], progress: Progress) -> str:
        try:
            copy = self._identified(path)
        except OSError as error:
            return _unreadable(path, f"{error.strerror or error}.")
        others, analysis = self._catalogue.copies(copy.digest), None
        try:
            if not self._is_analysed(copy.digest):
                analysis = ready.get(copy) or self._analyse(copy, progress)
        except MediaError as error:
            problem = str(error).removeprefix(f"{printable(path)}: ")
            if copy.is_online() and not others:  # Content that was read before is sound.
                self._catalogue.add_unreadable(UnreadableFile(path, copy.name, copy.stamp, problem))
            return _unreadable(path, problem)
        if not self._save(copy, analysis):
            return _unreadable(path, "it changed or vanished while it was read.")
        if analysis:
            return "indexed"
        is_elsewhere = all(other.path != path and not other.is_online() for other in others)
        return "moved" if is_elsewhere else "recognised"

    def _save(self, copy: Copy, analysis: _Analysis | None) -> bool:
        """Enters a copy with its geotags and any new analysis, unless the file has changed."""
        found, catalogue = whereabouts(copy.path), self._catalogue
        if stamps_of(copy.path) != (copy.stamp, copy.log_stamp):
            return False
        with catalogue.transaction():
            log_changed = any(
                earlier.path == copy.path and earlier.log_stamp != copy.log_stamp
                for earlier in catalogue.copies(copy.digest)
            )
            if analysis:
                catalogue.add_analysis(copy.digest, *analysis)
            catalogue.add_copy(copy if found.is_final else copy._replace(log_stamp="unread"))
            stored = catalogue.geotags(copy.digest)
            spans = self._spans(copy.digest, catalogue.shown_method(copy.digest))
            if (newest := geotags.updated(stored, found, spans, log_changed)) != stored:
                catalogue.add_geotags(copy.digest, newest)
        return True

    def _analyse(self, copy: Copy, progress: Progress) -> _Analysis:
        """Runs the models on whatever the catalogue lacks of this footage."""
        method, known, asked, intact = self._plan(copy)
        events, pictures = [], {}
        with Video(copy.path) as video:
            for event in self._models.describe(copy.path, asked) if known is None else known:
                events.append(event)
                if event.span not in intact:
                    pictures[event.span] = self._models.pictures(video, event.span)
                progress.reached(copy.path, event.end)
        return _Analysis(video.duration, method, events, pictures)

    def _analyse_together(self, paths: Sequence[Path]) -> dict[Copy, _Analysis]:
        """Does what `_analyse` does for each file, in batches that the files share."""
        first_copies: dict[str, Copy] = {}
        for copy in map(self._identified, paths):
            first_copies.setdefault(copy.digest, copy)
        lacking = (copy for copy in first_copies.values() if not self._is_analysed(copy.digest))
        plans = {copy: self._plan(copy) for copy in lacking}
        described = self._models.describe_files(
            {copy.path: plan.asked for copy, plan in plans.items() if plan.events is None}
        )
        analyses, samples = {}, {}
        for copy, plan in plans.items():
            events = described[copy.path] if plan.events is None else list(plan.events)
            with Video(copy.path) as video:
                for span in (event.span for event in events if event.span not in plan.intact):
                    sample = self._models.sample(video, span)
                    samples[copy, span] = sample._replace(frames=list(sample.frames))
            analyses[copy] = _Analysis(video.duration, plan.method, events, {})
        embedded = self._models.embed(list(samples.values()))
        for (copy, span), pictures in zip(samples, embedded, strict=True):
            analyses[copy].pictures[span] = pictures
        return analyses

    def _plan(self, copy: Copy) -> _Plan:
        shown = self._catalogue.shown_method(copy.digest)
        method, intact = self._method_for(shown), self._catalogue.intact_spans(copy.digest)
        stored = self._catalogue.events(copy.digest, method)
        if method.kind == "answers" and shown:
            spans = self._spans(copy.digest, shown)
            answered = [event for event in stored if event.span in spans]
            return _Plan(method, answered if len(answered) == len(spans) else None, spans, intact)
        if stored:
            return _Plan(method, stored, (), intact)
        if method.kind == "events":
            return _Plan(method, self._models.find_events(copy.path), (), intact)
        return _Plan(method, self._still_valid(copy, method) or None, (), intact)

    def _still_valid(self, copy: Copy, method: Method) -> list[Event] | None:
        """Returns the captions of an earlier version, if today's code finds the same events."""
        for earlier in self._catalogue.methods(copy.digest):
            if earlier._replace(version=EVENTS_VERSION) == method:
                found = [event.span for event in self._models.find_events(copy.path)]
                if found == self._spans(copy.digest, earlier):
                    return self._catalogue.events(copy.digest, earlier)
        return None


def _unreadable(path: Path, problem: str) -> str:
    log.error("%s: %s", printable(path), problem)
    return "unreadable"
