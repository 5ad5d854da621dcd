"""Reads the track from a DJI flight log, which has one subtitle for each frame or second."""

import contextlib
import enum
import itertools
import math
import re
import statistics
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from capera_jax.media.containers import UnreadableMedia
from capera_jax.media.tracks import TOP_SPEED, Fix, Place, with_speeds

SLACK_METRES = 150.0  # Rounding and GPS corrections may add this to the distance between fixes.
MIN_SHARE_ON_TRACK = 0.75  # This share of a log's fixes must lie on one track.
MAX_SATELLITES = 64

TELEMETRY = re.compile(
    r"(?i)\b(gps|home|rtk) ?[(:]|\b(latitude|iso|shutter|fnum|ev|framecnt|srtcnt) ?: ?[-+\d]"
)
_TIME_LINE = re.compile(r"(?m)^\W*(\d{1,3}):(\d\d):(\d\d(?:[,.]\d+)?)\s*-->.*")
_CLOCK = re.compile(r"\b(\d{4})[-.](\d\d?)[-.](\d\d?) (\d\d?):(\d\d?):(\d\d?)(?:[,.](\d{3}))?")
# Each number must be closed, or a log that is cut off within one would give another place.
_NUMBER = r"\s*([-+]?\d+(?:\.\d+)?)\s*"
_LATITUDE = re.compile(rf"(?i)\[\s*latitude\s*:{_NUMBER}\]")
_LONGITUDE = re.compile(rf"(?i)\[\s*longt?itude\s*:{_NUMBER}\]")
_TRIPLE = re.compile(rf"(?i)\b(?:GPS|RTK)\s*\({_NUMBER},{_NUMBER}(?:,\s*([^(),]*?)\s*)?\)")
# These count from take-off. `altitude` does so in some models, and from the sea in others.
_HEIGHT = re.compile(
    r"\b(?:rel_alt\s?:|BAROMETER:|Hb:|H\s)\s*(-?\d+(?:\.\d+)?)(?:\s+(?!ft)|\]|[mM]\b)"
)
_SPEED = re.compile(rf"\bH\.S\s{_NUMBER}m/s")
_ANY_POSITION = re.compile(r"(?i)latitude|\b(?:GPS|RTK)\s*\(")


class Cue(NamedTuple):
    """One subtitle, with its start in seconds."""

    time: float
    text: str


class _Notation(enum.Enum):
    LABELLED = "[latitude: a] [longitude: b]"
    SATELLITES = "GPS(longitude,latitude,17)"
    METRES = "GPS(latitude,longitude,0.0M)"
    OTHER = "GPS(a,b,69.800)"


class _Coordinates(NamedTuple):
    """Two coordinates in the order in which the log wrote them."""

    cue: Cue
    first: float
    second: float
    notation: _Notation
    decimals: int

    def fix(self, latitude_first: bool) -> Fix:
        numbers = (self.first, self.second) if latitude_first else (self.second, self.first)
        height, speed = (pattern.search(self.cue.text) for pattern in (_HEIGHT, _SPEED))
        readings = (float(match[1]) if match else None for match in (height, speed))
        return Fix(self.cue.time, Place(*numbers), *readings)


def parse_cues(text: str) -> list[Cue]:
    """Splits a log into cues at its time lines or, if it has none, at its clock readings."""
    if matches := list(_TIME_LINE.finditer(text)):
        times = [int(m[1]) * 3600 + int(m[2]) * 60 + float(m[3].replace(",", ".")) for m in matches]
    else:
        clocks = {match: clock for match in _CLOCK.finditer(text) if (clock := _parse_clock(match))}
        matches = list(clocks)
        times = [(clock - clocks[matches[0]]).total_seconds() for clock in clocks.values()]
    spans = itertools.pairwise([*(match.start() for match in matches), len(text)])
    return [Cue(time, text[start:end]) for time, (start, end) in zip(times, spans, strict=True)]


def start_time(cues: Iterable[Cue]) -> datetime | None:
    """Returns the first date and time in the cues, which is on the drone's clock."""
    matches = (match for cue in cues for match in _CLOCK.finditer(cue.text))
    return next(filter(None, map(_parse_clock, matches)), None)


def parse_track(cues: Sequence[Cue]) -> list[Fix]:
    """Returns the GPS fixes of the cues. If the log is doubtful, raises `UnreadableMedia`."""
    if not cues:
        raise UnreadableMedia("is empty or broken")
    if any(later.time < earlier.time for earlier, later in itertools.pairwise(cues)):
        raise UnreadableMedia("has times that run backwards")
    pairs = [pair for pair in map(_parse_coordinates, cues) if pair and (pair.first or pair.second)]
    notations = {pair.notation for pair in pairs}
    latitude_first = {
        notation: _latitude_is_first([p for p in pairs if p.notation is notation])
        for notation in notations
    }
    fixes = [
        pair.fix(first) for pair in pairs if (first := latitude_first[pair.notation]) is not None
    ]
    if pairs and not fixes:
        raise UnreadableMedia("does not say whether latitude or longitude comes first")
    if real := [fix for fix in fixes if fix.place.is_real]:
        decimals = statistics.median_low(pair.decimals for pair in pairs)
        return with_speeds(_without_jumps(real), rounding=10.0**-decimals)
    if any(_ANY_POSITION.search(cue.text) for cue in cues):
        raise UnreadableMedia("has no GPS fix")
    raise UnreadableMedia("records no position")


def _parse_clock(match: re.Match[str]) -> datetime | None:
    year, month, day, hour, minute, second, thousandths = map(int, match.groups("0"))
    with contextlib.suppress(ValueError):
        return datetime(year, month, day, hour, minute, second, 1000 * thousandths)
    return None


def _parse_coordinates(cue: Cue) -> _Coordinates | None:
    if (latitude := _LATITUDE.search(cue.text)) and (longitude := _LONGITUDE.search(cue.text)):
        first, second, notation = latitude[1], longitude[1], _Notation.LABELLED
    elif (triple := _TRIPLE.search(cue.text)) and triple[3] != "0":  # No satellite means stale.
        first, second, notation = triple[1], triple[2], _notation_of(triple[3] or "")
    else:
        return None
    decimals = max(len(number.partition(".")[2]) for number in (first, second))
    return _Coordinates(cue, float(first), float(second), notation, decimals)


def _notation_of(third: str) -> _Notation:
    if re.fullmatch(r"\d\d?", third) and int(third) <= MAX_SATELLITES:
        return _Notation.SATELLITES
    return _Notation.METRES if third.endswith("M") else _Notation.OTHER


def _latitude_is_first(pairs: Sequence[_Coordinates]) -> bool | None:
    """Decides the order by labels, or a number over 90, or the notation; else returns None."""
    notation = pairs[0].notation
    if notation is _Notation.LABELLED:
        return True
    first = statistics.median(abs(pair.first) for pair in pairs)
    second = statistics.median(abs(pair.second) for pair in pairs)
    if max(first, second) > 90:
        return first < second
    return None if notation is _Notation.OTHER else notation is _Notation.METRES


def _without_jumps(fixes: Sequence[Fix]) -> list[Fix]:
    """Keeps the longest stretch without a jump, and those that a drone could reach from it."""
    stretches = [[fixes[0]]]
    for earlier, later in itertools.pairwise(fixes):
        if not _is_reachable(earlier, later):
            stretches.append([])
        stretches[-1].append(later)
    longest = max(range(len(stretches)), key=lambda number: len(stretches[number]))
    track = stretches[longest]
    for stretch in stretches[longest + 1 :]:
        if _is_reachable(track[-1], stretch[0]):
            track += stretch
    for stretch in reversed(stretches[:longest]):
        if _is_reachable(stretch[-1], track[0]):
            track[:0] = stretch
    if len(track) < MIN_SHARE_ON_TRACK * len(fixes):
        raise UnreadableMedia("jumps between places that are far apart")
    return track


def _is_reachable(earlier: Fix, later: Fix) -> bool:
    distance = math.hypot(*later.place.offset(earlier.place))
    return distance <= SLACK_METRES + TOP_SPEED * (later.time - earlier.time)
