"""Predicted events, as they are submitted to the ActivityNet challenge."""

import math
from collections.abc import Mapping
from typing import Any

from capera_jax.annotations import values
from capera_jax.annotations.records import Annotation, Annotations, Event
from capera_jax.errors import InputError
from capera_jax.storage.documents import Document

EXAMPLE = '{"results": {"v_a": [{"timestamp": [0, 4.2], "sentence": "..."}, ...]}}'


def recognises(document: Document) -> bool:
    return isinstance(document.json, Mapping) and isinstance(document.json.get("results"), Mapping)


def read(document: Document) -> Annotations:
    videos = {}
    for name, rows in document.json["results"].items():
        try:
            events = tuple(_event(row["timestamp"], row["sentence"]) for row in rows)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise InputError(f"{document.path}, {name}: expected {EXAMPLE}, in seconds.") from None
        videos[name] = Annotation(events)
    return videos


def left_out(document: Document) -> frozenset[str]:
    """The videos that the author says could not be captioned."""
    names = document.json.get("left_out") or []
    if not isinstance(names, list):
        raise InputError(f'{document.path}: "left_out" must be a list of video ids.')
    return frozenset(values.video_id(name, str(document.path)) for name in names)


def _event(timestamp: Any, sentence: Any) -> Event:
    start, end = map(float, timestamp)
    is_span = not isinstance(timestamp, str) and math.isfinite(start) and not math.isnan(end)
    if not (is_span and isinstance(sentence, str)):
        raise ValueError
    return Event(start, end, (sentence,))
