"""Reads the events that a user lists for captioning."""

import math
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from capera_jax.errors import InputError, MediaError
from capera_jax.media.finding import FEATURE_SUFFIXES, name_prefixes
from capera_jax.media.spans import Span
from capera_jax.storage.documents import read_json


@dataclass(frozen=True)
class Segments:
    """Holds one video's events in order of time, and its duration if that was given."""

    spans: list[Span]  # It is empty if only a duration was given, and they are to be found.
    duration: float | None = None

    def within(self, duration: float, name: Path) -> list[Span]:
        """Returns the spans cut off at the video's end, and refuses one that starts after it."""
        if late := [start for start, _ in self.spans if start > duration]:
            raise MediaError(
                f"{name}: a segment starts at {late[0]:g} s, after its {duration:g} s."
            )
        return [(start, min(end, duration)) for start, end in self.spans]


class SegmentsFile:
    """Lists `[[start, end], ...]` for every video, or by file name as ActivityNet's files do."""

    def __init__(self, source: Any) -> None:
        is_path = isinstance(source, str | Path)
        self.name = str(source) if is_path else "segments"
        self.content = read_json(Path(source)) if is_path else source

    def of(self, path: Path) -> Segments:
        """Returns the segments that are listed for this file."""
        entry = self.content
        if isinstance(entry, dict) and not _is_one_video(entry):
            entry = next((entry[name] for name in _names_of(path) if name in entry), None)
            if entry is None:
                raise MediaError(f"{path}: {self.name} lists no segments under {path.stem!r}.")
        try:
            return _segments(entry if isinstance(entry, dict) else {"timestamps": entry})
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.name}: cannot read the segments for {path.name} ({error}).\n"
                "Write them in seconds, as [[0, 12.5], [12.5, 30]]."
            ) from error


def _is_one_video(entry: dict[str, Any]) -> bool:
    return "timestamps" in entry or isinstance(entry.get("duration"), Real)


def _names_of(path: Path) -> list[str]:
    """Extractors add to a video's name, as in v_a_rgb.npy. But v_a_2.npy is of another video."""
    names = [str(path), path.name, path.stem, f"v_{path.stem}"]
    if path.suffix.lower() in FEATURE_SUFFIXES:
        for name in name_prefixes(path.stem):
            if not path.stem.removeprefix(name)[1:2].isdigit():
                names.append(name)
    return names


def _segments(fields: dict[str, Any]) -> Segments:
    if fields.keys() == {"duration"}:
        return Segments([], _time(fields["duration"]))
    spans = sorted(map(_span, fields["timestamps"]))
    if not spans:
        raise ValueError("there are none")
    return Segments(spans, _time(fields["duration"]) if "duration" in fields else None)


def _span(pair: Any) -> Span:
    if isinstance(pair, str):
        raise ValueError(f"{pair!r} is not a pair")
    ends = (pair["start"], pair["end"]) if isinstance(pair, dict) else pair
    # ActivityNet's own files have reversed pairs; they are turned round, as in training.
    start, end = sorted(map(_time, ends))
    return start, end


def _time(value: Any) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{value!r} is negative or not finite")
    return float(value)
