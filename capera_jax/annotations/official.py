"""Reads CapERA's and ActivityNet's caption files."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capera_jax.annotations import values
from capera_jax.annotations.documents import read_json
from capera_jax.annotations.records import Event
from capera_jax.errors import InputError
from capera_jax.files import digest


@dataclass(frozen=True)
class Timeline:
    """One video in ActivityNet's format."""

    duration: float
    events: tuple[Event, ...]


def read_capera(path: Path) -> dict[str, tuple[str, ...]]:
    """Each video's captions, by id."""
    content = read_json(path)
    entries = content.get("ERA_caption") if isinstance(content, dict) else None
    if not isinstance(entries, list):
        raise InputError(f'{path} is not a CapERA caption file: it has no list "ERA_caption".')
    captions: dict[str, tuple[str, ...]] = {}
    for number, entry in enumerate(entries, 1):
        where = f"{path}, entry {number}"
        try:
            name, texts = entry["video_id"].strip(), entry["annotation"]["English_caption"]
        except (AttributeError, KeyError, TypeError):
            form = '{"video_id": "...", "annotation": {"English_caption": [...]}}'
            raise InputError(f"{where}: expected {form}.") from None
        captions[name] = captions.get(name, ()) + values.captions(texts, where)
    return captions


def read_activitynet(path: Path, repair: bool = True) -> tuple[dict[str, Timeline], Counter[str]]:
    """Each video's events, by id, and a count of what was repaired.

    Without `repair`, spans, order and text stay as written, as the official scorer reads them.
    """
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} is not in ActivityNet's format: an object keyed by video id.")
    timelines = {name: _timeline(entry, f"{path}, {name}") for name, entry in content.items()}
    return repair_timelines(timelines) if repair else (timelines, Counter())


def repair_timelines(timelines: dict[str, Timeline]) -> tuple[dict[str, Timeline], Counter[str]]:
    repairs: Counter[str] = Counter()
    return {name: _repaired(video, repairs) for name, video in timelines.items()}, +repairs


def stable_fraction(name: str) -> float:
    """A number in [0, 1) that depends on the name alone, so adding files moves no other."""
    return int(digest(name), 16) / 16**16


def _timeline(entry: Any, where: str) -> Timeline:
    try:
        duration, sentences = values.seconds(entry["duration"], where), entry["sentences"]
        spans = [
            (values.seconds(a, where), values.seconds(b, where)) for a, b in entry["timestamps"]
        ]
    except (KeyError, TypeError, ValueError):
        form = '{"duration": 9.5, "timestamps": [[0, 4.2], ...], "sentences": ["...", ...]}'
        raise InputError(f"{where}: expected {form}.") from None
    if not isinstance(sentences, list) or not all(isinstance(text, str) for text in sentences):
        raise InputError(f'{where}: "sentences" must be a list of strings.')
    if len(sentences) != len(spans):
        raise InputError(f"{where}: {len(spans)} timestamps but {len(sentences)} sentences.")
    for text in sentences:
        values.check_text(text, where)
    if duration <= 0:
        raise InputError(f"{where}: the duration is {duration:g}. Give the length in seconds.")
    events = (Event(*span, (text,)) for span, text in zip(spans, sentences, strict=True))
    return Timeline(duration, tuple(events))


def _repaired(video: Timeline, repairs: Counter[str]) -> Timeline:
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
    return Timeline(video.duration, tuple(ordered))
