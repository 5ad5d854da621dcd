"""Reads predictions and references, in any accepted form, as events keyed by video id."""

import logging
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from capera_jax.annotations import metadata
from capera_jax.annotations import official as annotations
from capera_jax.annotations.official import Timeline
from capera_jax.annotations.records import Event
from capera_jax.errors import InputError

logger = logging.getLogger(__name__)

Source = str | os.PathLike[str] | Mapping[Any, Any]  # A file, or captions by id.

_COCO = '[{"image_id": "a.mp4", "caption": "..."}, ...]'
_SUBMISSION = '{"results": {"v_a": [{"timestamp": [0, 4.2], "sentence": "..."}, ...]}}'
_FORMS = f"{_COCO} or {_SUBMISSION}"


@dataclass(frozen=True)
class Predictions:
    """Each event has one caption. A whole clip is an event from 0 to inf."""

    videos: dict[str, tuple[Event, ...]]
    left_out: frozenset[str] = frozenset()  # Videos that the author says could not be captioned.


def read_predictions(source: Source | list[Any]) -> Predictions:
    """From COCO results, an ActivityNet submission, or a mapping from id to caption."""
    if isinstance(source, Mapping | list):
        where, content = "The predictions", source
    else:
        where, path = str(source), _path(source)
        try:
            content = annotations.read_json(path)
        except InputError as error:
            if _has_lines(path, error):
                raise InputError(f"{error} Predictions are one JSON value: {_FORMS}.") from None
            raise
    if isinstance(content, list):
        captions: Iterable[tuple[Any, Any]] = _coco_captions(content, where)
    elif not isinstance(content, Mapping):
        raise InputError(f"{where}: expected {_FORMS}.")
    elif isinstance(content.get("results"), Mapping):
        return _submission(content, where)
    else:
        captions = content.items()
    videos = []
    for name, caption in captions:
        texts = _texts(caption)
        if texts is None or len(texts) != 1:
            raise InputError(
                f"{where}: {name} must have one caption, as a string. "
                f"A file of predictions holds {_FORMS}."
            )
        videos.append((name, (Event(0, math.inf, texts),)))
    return Predictions(_by_id(videos, where))


def read_references(source: Source, split: str | None, repair: bool) -> dict[str, Timeline]:
    """From COCO, CapERA or ActivityNet form, metadata, or a mapping from id to captions.

    A duration that the file does not give is inf. `repair` is as in `read_activitynet`.
    """
    if isinstance(source, Mapping):
        where, videos = "The references", _clips(source, "The references")
    else:
        where, path = str(source), _path(source)
        if path.is_dir() or metadata.is_table(path):
            return _metadata(path, split)
        try:
            content = annotations.read_json(path)
        except InputError as error:
            if _has_lines(path, error):
                return _metadata(path, split)
            raise
        first = content[0] if isinstance(content, list) and content else content
        if isinstance(first, dict) and metadata.describes_a_file(first) and "image_id" not in first:
            return _metadata(path, split)
        videos = _json_references(path, content, repair)
    if split:
        logger.warning("%s: only a metadata file has splits, so %r selects nothing.", where, split)
    return _by_id(videos.items(), where)


def _has_lines(path: Path, error: InputError) -> bool:
    """Whether a file that failed as one JSON value is meant to hold one on each line."""
    return "Extra data" in str(error) or (path.suffix.lower() == ".jsonl" and path.is_file())


def _json_references(path: Path, content: Any, repair: bool) -> dict[Any, Timeline]:
    if isinstance(content, dict) and "ERA_caption" in content:
        return _clips(annotations.read_capera(path), str(path))
    rows = content.get("annotations") if isinstance(content, dict) else content
    if isinstance(rows, list):
        captions: dict[str, list[Any]] = {}
        for name, caption in _coco_captions(rows, str(path)):
            captions.setdefault(name, []).append(caption)
        return _clips(captions, str(path))
    if not isinstance(content, dict) or "results" in content:
        raise InputError(
            f"{path} holds no references in COCO, CapERA, metadata or ActivityNet form. "
            "Are the predictions and the references swapped?"
        )
    if any(isinstance(entry, dict) for entry in content.values()):
        return annotations.read_activitynet(path, repair)[0]
    return _clips(content, str(path))


def _metadata(path: Path, split: str | None) -> dict[str, Timeline]:
    rows = metadata.read_metadata(path)
    wanted = split and metadata.SPLIT_NAMES.get(split.lower(), split)
    chosen = [row for row in rows if not wanted or row.split == wanted]
    if not chosen:
        splits = ", ".join(sorted({row.split for row in rows}))
        raise InputError(f"{path} has no split {split!r}. Choose from: {splits}.")
    return _by_id(((row.file_name, Timeline(math.inf, row.events)) for row in chosen), str(path))


def _clips(captions: Mapping[Any, Any], where: str) -> dict[Any, Timeline]:
    videos = {}
    for name, given in captions.items():
        if not (texts := _texts(given)):
            raise InputError(f"{where}: {name} must have one or more captions, as strings.")
        videos[name] = Timeline(math.inf, (Event(0, math.inf, texts),))
    return videos


def _coco_captions(rows: Sequence[Any], where: str) -> Iterable[tuple[str, Any]]:
    for number, row in enumerate(rows, 1):
        if not (isinstance(row, dict) and {"image_id", "caption"} <= row.keys()):
            raise InputError(f"{where}, entry {number}: expected {_COCO}.")
        yield _id(row["image_id"], f"{where}, entry {number}"), row["caption"]


def _submission(content: Mapping[str, Any], where: str) -> Predictions:
    videos = []
    for name, rows in content["results"].items():
        try:
            events = tuple(_predicted_event(row["timestamp"], row["sentence"]) for row in rows)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise InputError(f"{where}, {name}: expected {_SUBMISSION}, in seconds.") from None
        videos.append((name, events))
    left_out = content.get("left_out") or []
    if not isinstance(left_out, list):
        raise InputError(f'{where}: "left_out" must be a list of video ids.')
    return Predictions(_by_id(videos, where), frozenset(_id(name, where) for name in left_out))


def _predicted_event(timestamp: Any, sentence: Any) -> Event:
    start, end = map(float, timestamp)
    if isinstance(timestamp, str) or math.isnan(start + end) or not isinstance(sentence, str):
        raise ValueError
    return Event(start, end, (sentence,))


def _texts(value: Any) -> tuple[str, ...] | None:
    texts = tuple(value) if isinstance(value, list | tuple) else (value,)
    return texts if all(isinstance(text, str) for text in texts) else None


def _by_id(entries: Iterable[tuple[Any, Any]], where: str) -> dict[str, Any]:
    videos = {}
    for name, value in entries:
        if (key := _id(name, where)) in videos:
            raise InputError(f"{where}: {name} occurs more than once. Keep one entry for each id.")
        videos[key] = value
    if not videos:
        raise InputError(f"{where}: there are no captions to score.")
    return videos


def _id(name: Any, where: str) -> str:
    """One spelling for 7 and "7", either slash, and ERA's "Fire_001 .mp4" and "Fire_001.mp4"."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    if not isinstance(name, str | Integral | os.PathLike):
        raise InputError(f"{where}: the id {name!r} must be a string or a whole number.")
    text = unicodedata.normalize("NFC", str(name)).strip().replace("\\", "/").removeprefix("./")
    return re.sub(r" (?=\.\w+$)", "", text)


def _path(source: Any) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give a path, or a mapping keyed by id, not a {type(source).__name__}.")
    return Path(source).expanduser()
