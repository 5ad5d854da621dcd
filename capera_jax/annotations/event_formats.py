"""Reads the JSON formats that give timed events: ActivityNet, YouCook2 and submissions.

Events are read as they are written, as the official scorer reads them. `repair_events` tidies them.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from capera_jax.annotations import splits, values
from capera_jax.annotations.records import Annotation, Annotations, Event, Format
from capera_jax.errors import InputError
from capera_jax.storage.documents import Document

ACTIVITYNET_VAL_FRACTION = 0.05
SUBMISSION_EXAMPLE = '{"results": {"v_a": [{"timestamp": [0, 4.2], "sentence": "..."}, ...]}}'


def activitynet_validation_split(ids: Iterable[str]) -> dict[str, str]:
    """Returns "train" or "val" for each id of ActivityNet's training file."""
    share = ACTIVITYNET_VAL_FRACTION
    return {name: "val" if splits.stable_fraction(name) < share else "train" for name in ids}


def repair_events(videos: Annotations) -> tuple[Annotations, Counter[str]]:
    """Returns the videos with tidy, sorted events inside them, and a count of each repair."""
    repairs: Counter[str] = Counter()
    videos = {name: _repair_video(video, repairs) for name, video in videos.items()}
    return videos, +repairs  # The plus drops the counts of zero.


def _repair_video(video: Annotation, repairs: Counter[str]) -> Annotation:
    events = []
    for event in video.events:
        text = values.tidy(event.captions[0])
        start, end = sorted((event.start, event.end))
        if not text or start > video.duration or end < 0:
            repairs["events without a sentence or outside the video, dropped"] += 1
            continue
        repairs["events that end before they start, reversed"] += event.end < event.start
        repairs["events without length, kept as one instant"] += start == end
        repairs["events that overrun the video, cut to fit"] += start < 0 or end > video.duration
        repairs["sentences with stray spaces or newlines, tidied"] += text != event.captions[0]
        events.append(Event(max(start, 0.0), min(end, video.duration), (text,)))
    ordered = sorted(events, key=lambda event: event.start)
    repairs["videos with events out of order, sorted"] += ordered != events
    return replace(video, events=tuple(ordered))


def _is_activitynet(document: Document) -> bool:
    content = document.json
    return isinstance(content, dict) and any(isinstance(entry, dict) for entry in content.values())


def _read_activitynet(document: Document) -> Annotations:
    path, videos = document.path, {}
    if not isinstance(document.json, dict):
        raise InputError(f"{path} is not in ActivityNet's format: an object keyed by video id.")
    for name, entry in document.json.items():
        where = f"{path}, {name}"
        try:
            videos[name] = _video(entry["duration"], entry["timestamps"], entry["sentences"], where)
        except (KeyError, TypeError, ValueError):
            example = '{"duration": 9.5, "timestamps": [[0, 4.2], ...], "sentences": ["...", ...]}'
            raise InputError(f"{where}: expected {example}.") from None
    return videos


def _read_youcook2(document: Document) -> Annotations:
    """Reads the timed steps of YouCook2 (Zhou et al. 2018)."""
    videos = {}
    example = '{"duration": 9.5, "annotations": [{"segment": [0, 4], "sentence": "..."}, ...]}'
    for name, entry in document.json["database"].items():
        where = f"{document.path}, {name}"
        try:
            timestamps = [step["segment"] for step in entry["annotations"]]
            sentences = [step["sentence"] for step in entry["annotations"]]
            video = _video(entry["duration"], timestamps, sentences, where)
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{where}: expected {example}.") from None
        videos[name] = replace(video, split=splits.parse_split(entry.get("subset"), where))
    return videos


def _video(duration: Any, timestamps: Any, sentences: Any, where: str) -> Annotation:
    """Checks one video's fields, and returns its annotation."""
    duration = values.seconds(duration, where)
    spans = [(values.seconds(a, where), values.seconds(b, where)) for a, b in timestamps]
    if not isinstance(sentences, list) or not all(isinstance(text, str) for text in sentences):
        raise InputError(f'{where}: "sentences" must be a list of strings.')
    if len(sentences) != len(spans):
        raise InputError(f"{where}: {len(spans)} timestamps but {len(sentences)} sentences.")
    for text in sentences:
        values.check_text(text, where)
    if duration <= 0:
        raise InputError(f"{where}: the duration is {duration:g}. Give the length in seconds.")
    events = (Event(*span, (text,)) for span, text in zip(spans, sentences, strict=True))
    return Annotation(tuple(events), duration)


def _read_submission(document: Document) -> Annotations:
    """Reads predicted events, as they are submitted to the ActivityNet challenge."""
    videos = {}
    for name, rows in document.json["results"].items():
        try:
            events = tuple(_predicted_event(row["timestamp"], row["sentence"]) for row in rows)
        except (KeyError, TypeError, ValueError, OverflowError):
            message = f"{document.path}, {name}: expected {SUBMISSION_EXAMPLE}, in seconds."
            raise InputError(message) from None
        videos[name] = Annotation(events)
    return videos


def _predicted_event(timestamp: Any, sentence: Any) -> Event:
    start, end = map(float, timestamp)
    is_span = not isinstance(timestamp, str) and math.isfinite(start) and not math.isnan(end)
    if not (is_span and isinstance(sentence, str)):
        raise ValueError
    return Event(start, end, (sentence,))


def left_out(submission: Document) -> frozenset[str]:
    """Returns the ids of the videos that a submission says could not be captioned."""
    names = submission.field("left_out") or []
    if not isinstance(names, list):
        raise InputError(f'{submission.path}: "left_out" must be a list of video ids.')
    return frozenset(values.video_id(name, str(submission.path)) for name in names)


ACTIVITYNET = Format(_is_activitynet, _read_activitynet)
YOUCOOK2 = Format(lambda file: isinstance(file.field("database"), dict), _read_youcook2)
SUBMISSION = Format(lambda file: isinstance(file.field("results"), Mapping), _read_submission)
