"""ActivityNet's timed sentences. They are read as written, as the official scorer reads them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from capera_jax.annotations import values
from capera_jax.annotations.records import Annotation, Annotations, Event, stable_fraction
from capera_jax.errors import InputError
from capera_jax.storage.documents import Document

VAL_FRACTION = 0.05
_ENTRY = '{"duration": 9.5, "timestamps": [[0, 4.2], ...], "sentences": ["...", ...]}'


def recognises(document: Document) -> bool:
    content = document.json
    return isinstance(content, dict) and any(isinstance(entry, dict) for entry in content.values())


def read(document: Document) -> Annotations:
    path, content = document.path, document.json
    if not isinstance(content, dict):
        raise InputError(f"{path} is not in ActivityNet's format: an object keyed by video id.")
    return {name: _video(entry, f"{path}, {name}") for name, entry in content.items()}


def repaired(videos: Annotations) -> tuple[Annotations, Counter[str]]:
    """The videos with tidy events that lie in order within them, and a count of each repair."""
    repairs: Counter[str] = Counter()
    videos = {name: _repaired(video, repairs) for name, video in videos.items()}
    return videos, Counter({what: count for what, count in repairs.items() if count})


def carve_validation(ids: Iterable[str]) -> dict[str, str]:
    """Returns "train" or "val" for each id of the training file."""
    return {name: "val" if stable_fraction(name) < VAL_FRACTION else "train" for name in ids}


def _video(entry: Any, where: str) -> Annotation:
    try:
        duration, sentences = values.seconds(entry["duration"], where), entry["sentences"]
        spans = [span(pair, where) for pair in entry["timestamps"]]
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{where}: expected {_ENTRY}.") from None
    return timed(duration, spans, sentences, where)


def span(pair: Any, where: str) -> tuple[float, float]:
    start, end = pair
    return values.seconds(start, where), values.seconds(end, where)


def timed(
    duration: float, spans: list[tuple[float, float]], sentences: Any, where: str
) -> Annotation:
    if not isinstance(sentences, list) or not all(isinstance(text, str) for text in sentences):
        raise InputError(f'{where}: "sentences" must be a list of strings.')
    if len(sentences) != len(spans):
        raise InputError(f"{where}: {len(spans)} timestamps but {len(sentences)} sentences.")
    for text in sentences:
        values.check_text(text, where)
    if duration <= 0:
        raise InputError(f"{where}: the duration is {duration:g}. Give the length in seconds.")
    events = (Event(*ends, (text,)) for ends, text in zip(spans, sentences, strict=True))
    return Annotation(tuple(events), duration)


def _repaired(video: Annotation, repairs: Counter[str]) -> Annotation:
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
