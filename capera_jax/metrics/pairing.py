"""Which reference each prediction is scored against, under each protocol."""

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

SPAN_TOLERANCE = 0.051  # Seconds, so that a time rounded to one decimal still finds its event.
MOST_PREDICTIONS = 1000  # For one video.
NO_PARTNER = "abc123!@#"  # The official reference for a prediction that overlaps no event.


@dataclass(frozen=True)
class Prediction:
    """What was said of one event, whose own captions are the references."""

    id: str
    event: Event
    caption: str


def check_ids(predicted: Collection[str], expected: Collection[str], advice: str = "") -> None:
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


def merged(files: Sequence[Annotations]) -> Annotations:
    """Several reference files as one, pooling the captions of a video that is in more than one."""
    videos: Annotations = {}
    for file in files:
        for name, video in file.items():
            videos[name] = _pooled(name, videos[name], video) if name in videos else video
    return videos


def _pooled(name: str, first: Annotation, second: Annotation) -> Annotation:
    if [(e.start, e.end) for e in first.events] != [(e.start, e.end) for e in second.events]:
        raise InputError(
            f"The reference files give {name} different events, and the corpus protocol "
            "takes one set. Give one file, or use --protocol=activitynet."
        )
    pairs = zip(first.events, second.events, strict=True)
    events = tuple(Event(a.start, a.end, a.captions + b.captions) for a, b in pairs)
    return replace(first, events=events)


def by_span(predictions: Predictions, references: Annotations) -> list[Prediction]:
    """The corpus protocol: the prediction for each event, in the references' order."""
    said = predictions.videos
    # A benchmark's videos may be missing, but a whole split of them is a mistake.
    splits = {video.split for name, video in references.items() if name in said}
    absent = {name for name, v in references.items() if v.may_be_absent and v.split in splits}
    excused = (predictions.left_out | absent) - said.keys()
    videos = {name: video for name, video in references.items() if name not in excused}
    advice = ""
    if said.keys() < videos.keys():
        advice = (
            "Choose a split with --split; list the videos that a submission omits under "
            '"left_out"; or predict them all.'
        )
    check_ids(said, videos, advice)
    paired = [
        Prediction(name, event, partner.captions[0])
        for name, video in videos.items()
        for event, partner in zip(
            video.events, _partners(name, said[name].events, video), strict=True
        )
    ]
    refuse_if(not paired, "There are no captions to score.")
    return paired


def _partners(name: str, predicted: Sequence[Event], video: Annotation) -> Sequence[Event]:
    """The prediction for each of a video's events. Events that share a span pair off in order."""
    if len(predicted) == len(video.events) == 1 and math.isinf(predicted[0].end):
        return predicted  # The caption of a whole clip.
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
    partners = []
    for event in video.events:
        gaps = [_gap(other, event.start, min(event.end, duration)) for other in unpaired]
        if min(gaps, default=math.inf) > SPAN_TOLERANCE:
            raise InputError(f"{name} has no prediction for {_in_words(event)}. {advice}")
        partners.append(unpaired.pop(gaps.index(min(gaps))))
    if unpaired:
        raise InputError(f"{name} has no reference left for {_in_words(unpaired[0])}. {advice}")
    return partners


def _gap(event: Event, start: float, end: float) -> float:
    at_end = 0 if event.end == end else abs(event.end - end)  # Both may be inf.
    return max(abs(event.start - start), at_end)


def _in_words(event: Event) -> str:
    return f"the event from {event.start:g} s to {event.end:g} s"


def iou(found: Sequence[Event], true: Sequence[Event]) -> Float[np.ndarray, "found true"]:
    """Returns the intersection over union of each found event with each true one."""
    return temporal_iou([(e.start, e.end) for e in found], [(e.start, e.end) for e in true])


def by_overlap(
    predicted: Sequence[Event], references: Sequence[Event]
) -> Iterator[tuple[tuple[str, str], ...]]:
    """The ActivityNet protocol: one video's (caption, reference) pairs at each IoU threshold."""
    predicted = predicted[:MOST_PREDICTIONS]
    overlaps = iou(predicted, references)
    for threshold in THRESHOLDS:
        pairs = []
        for event, near in zip(predicted, overlaps >= threshold, strict=True):
            partners = [text for other in compress(references, near) for text in other.captions]
            pairs += [(event.captions[0], text) for text in partners or [NO_PARTNER]]
        yield tuple(pairs)


def by_paragraph(predictions: Annotations, references: Sequence[Annotations]) -> list[Prediction]:
    """The references choose the videos, since published scores are on subsets of a split."""
    truths: dict[str, list[str]] = defaultdict(list)
    for file in references:
        for name, video in file.items():
            truths[name] += _paragraphs(video)
    if predictions.keys().isdisjoint(truths):
        check_ids(predictions, truths)
    if missing := [name for name in truths if name not in predictions]:
        log.warning(
            "%d of %d videos have no predictions, and count as empty paragraphs: %s.",
            len(missing),
            len(truths),
            first_few(missing),
        )
    said = {name: _paragraphs(predictions.get(name, Annotation(())))[0] for name in truths}
    whole = {name: Event(0, math.inf, tuple(texts)) for name, texts in truths.items()}
    return [Prediction(name, whole[name], said[name]) for name in truths]


def _paragraphs(video: Annotation) -> Sequence[str]:
    """A lone event's captions are a paragraph each. Several events give one, in order of time."""
    if len(video.events) == 1:
        return video.events[0].captions
    events = sorted(video.events, key=lambda event: event.start)
    return [" ".join(event.captions[0] for event in events)]


def paragraph_words(text: str) -> list[str]:
    """Runs of letters, as in the scorer behind the published figures, which knows only a to z."""
    letters = (c if unicodedata.category(c)[0] in "LM" else " " for c in cleaned(text).lower())
    return "".join(letters).split()
