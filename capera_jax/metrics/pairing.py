"""Which reference each prediction is scored against, under each protocol."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from capera_jax.annotations.readers import Predictions
from capera_jax.annotations.records import Annotation, Annotations, Event
from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.media.spans import THRESHOLDS
from capera_jax.metrics.spans import iou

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
