"""Pairs each prediction with the references that it is scored against, under each protocol."""

import logging
import math
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from jaxtyping import Float

from capera_jax.annotations.readers import Predictions
from capera_jax.annotations.records import Annotation, Annotations, Event
from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.media.spans import THRESHOLDS, temporal_iou
from capera_jax.text.ptb import cleaned

log = logging.getLogger(__name__)

SPAN_TOLERANCE = 0.051  # In seconds. A time rounded to one decimal still finds its event.
MAX_PREDICTIONS = 1000  # The official scorer reads no more than this for one video.
UNMATCHED_REFERENCE = "abc123!@#"  # Officially, a prediction with no event is scored on this.


@dataclass(frozen=True)
class Prediction:
    """The predicted caption of one event. The event's own captions are the references."""

    id: str
    event: Event
    caption: str


def check_ids(predicted: Collection[str], expected: Collection[str], advice: str = "") -> None:
    """Raises an `InputError` that names the ids which only one side has, if there are any."""
    problems = []
    if missing := [name for name in expected if name not in predicted]:
        problems.append(
            f"{len(missing):,} of {len(expected):,} have no prediction: {first_few(missing)}"
        )
    if unknown := [name for name in predicted if name not in expected]:
        problems.append(f"{len(unknown):,} predicted have no reference: {first_few(unknown)}")
    if problems:
        advice = advice or "Check that both are of the same split, with ids spelled alike."
        raise InputError(
            f"The ids of the predictions and the references differ. {'. '.join(problems)}. {advice}"
        )


def merge_references(files: Sequence[Annotations]) -> Annotations:
    """Merges reference files, and pools the captions of a video that is in more than one."""
    videos: Annotations = {}
    for file in files:
        for name, video in file.items():
            videos[name] = _pool_captions(name, videos[name], video) if name in videos else video
    return videos


def _pool_captions(name: str, first: Annotation, second: Annotation) -> Annotation:
    if [(e.start, e.end) for e in first.events] != [(e.start, e.end) for e in second.events]:
        raise InputError(
            f"The reference files give {name} different events, and the corpus protocol "
            "takes one set. Give one file, or use --protocol=activitynet."
        )
    pairs = zip(first.events, second.events, strict=True)
    events = tuple(Event(a.start, a.end, a.captions + b.captions) for a, b in pairs)
    return replace(first, events=events)


def by_span(predictions: Predictions, references: Annotations) -> list[Prediction]:
    """Returns the prediction for each reference event, in order, for the corpus protocol."""
    predicted = predictions.videos
    # A benchmark's videos may be missing, but a whole split of them is a mistake.
    splits = {video.split for name, video in references.items() if name in predicted}
    absent = {name for name, v in references.items() if v.may_be_absent and v.split in splits}
    excused = (predictions.left_out | absent) - predicted.keys()
    videos = {name: video for name, video in references.items() if name not in excused}
    advice = ""
    if predicted.keys() < videos.keys():
        advice = (
            "Choose a split with --split; list the videos that a submission omits under "
            '"left_out"; or predict them all.'
        )
    check_ids(predicted, videos, advice)
    paired = []
    for name, video in videos.items():
        matches = _match_events(name, predicted[name].events, video)
        for event, match in zip(video.events, matches, strict=True):
            paired.append(Prediction(name, event, match.captions[0]))
    refuse_if(not paired, "There are no captions to score.")
    return paired


def _match_events(name: str, predicted: Sequence[Event], video: Annotation) -> Sequence[Event]:
    """Returns the prediction for each event. Events that share a span are paired in order."""
    if len(predicted) == len(video.events) == 1 and math.isinf(predicted[0].end):
        return predicted  # It is the caption of a whole clip.
    spans = [sorted((event.start, event.end)) for event in predicted]
    # Where the references give no duration, the latest prediction shows where ends were cut.
    duration = video.duration
    if math.isinf(duration):
        duration = max((end for _, end in spans), default=math.inf)
    unpaired = [
        Event(max(start, 0), min(end, duration), event.captions)
        for event, (start, end) in zip(predicted, spans, strict=True)
        if start <= duration and end >= 0
    ]
    advice = (
        "The corpus protocol needs one prediction for each reference event, with its span. "
        "For events of your own use --protocol=activitynet."
    )
    matches = []
    for event in video.events:
        gaps = [_gap(other, event.start, min(event.end, duration)) for other in unpaired]
        if min(gaps, default=math.inf) > SPAN_TOLERANCE:
            raise InputError(f"{name} has no prediction for {_describe(event)}. {advice}")
        matches.append(unpaired.pop(gaps.index(min(gaps))))
    if unpaired:
        raise InputError(f"{name} has no reference left for {_describe(unpaired[0])}. {advice}")
    return matches


def _gap(event: Event, start: float, end: float) -> float:
    at_end = 0 if event.end == end else abs(event.end - end)  # Both may be inf.
    return max(abs(event.start - start), at_end)


def _describe(event: Event) -> str:
    return f"the event from {event.start:g} s to {event.end:g} s"


def iou(found: Sequence[Event], true: Sequence[Event]) -> Float[np.ndarray, "found true"]:
    """Returns the intersection over union of each found event with each true one."""
    return temporal_iou([(e.start, e.end) for e in found], [(e.start, e.end) for e in true])


def by_overlap(
    predicted: Sequence[Event], references: Sequence[Event]
) -> Iterator[tuple[tuple[str, str], ...]]:
    """Yields one video's (caption, reference) pairs at each of ActivityNet's IoU thresholds."""
    predicted = predicted[:MAX_PREDICTIONS]
    overlaps = iou(predicted, references)
    for threshold in THRESHOLDS:
        pairs = []
        for event, near in zip(predicted, overlaps >= threshold, strict=True):
            matches = [text for other in compress(references, near) for text in other.captions]
            pairs += [(event.captions[0], text) for text in matches or [UNMATCHED_REFERENCE]]
        yield tuple(pairs)


def by_paragraph(predictions: Annotations, references: Sequence[Annotations]) -> list[Prediction]:
    """Joins each video's predictions into one paragraph, for the paragraph protocol.

    The references choose the videos, since published scores are on subsets of a split.
    """
    references_of: dict[str, list[str]] = defaultdict(list)
    for file in references:
        for name, video in file.items():
            references_of[name] += _paragraphs(video)
    if predictions.keys().isdisjoint(references_of):
        check_ids(predictions, references_of)
    if missing := [name for name in references_of if name not in predictions]:
        log.warning(
            "%d of %d videos have no predictions, and count as empty paragraphs: %s.",
            len(missing),
            len(references_of),
            first_few(missing),
        )
    paired = []
    for name, texts in references_of.items():
        paragraph = _paragraphs(predictions[name])[0] if name in predictions else ""
        paired.append(Prediction(name, Event(0, math.inf, tuple(texts)), paragraph))
    return paired


def _paragraphs(video: Annotation) -> Sequence[str]:
    """Returns a lone event's captions, or else one paragraph of all events in time order."""
    if len(video.events) == 1:
        return video.events[0].captions
    events = sorted(video.events, key=lambda event: event.start)
    return [" ".join(event.captions[0] for event in events)]


def paragraph_words(text: str) -> list[str]:
    """Splits a text into runs of letters, as the published paragraph scorer does for a to z."""
    letters = (c if unicodedata.category(c)[0] in "LM" else " " for c in cleaned(text).lower())
    return "".join(letters).split()
