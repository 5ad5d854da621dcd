"""Reads the track from a DJI flight log, which is a subtitle for each frame or second."""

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
from capera_jax.media.tracks import Fix, Place

# From one fix to the next. The slack is for rounding, and for a receiver that corrects itself.
TOP_SPEED, SLACK = 60.0, 150.0  # Metres a second, and metres.
LEAST_AGREEING = 0.75  # The share of a log's fixes that must lie on one track.
MOST_SATELLITES = 64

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
_ANY_POSITION = re.compile(r"(?i)latitude|\b(?:GPS|RTK)\s*\(")


class Cue(NamedTuple):
    time: float
    text: str


class Form(enum.Enum):
    LABELLED = "[latitude: a] [longitude: b]"
    SATELLITES = "GPS(longitude,latitude,17)"
    METRES = "GPS(latitude,longitude,0.0M)"
    OTHER = "GPS(a,b,69.800)"


class _Pair(NamedTuple):
    """Two coordinates as they were written."""

    time: float
    first: float
    second: float
    form: Form

    def fix(self, latitude_first: bool) -> Fix:
        numbers = (self.first, self.second) if latitude_first else (self.second, self.first)
        return Fix(self.time, Place(*numbers))


def parse_cues(text: str) -> list[Cue]:
    """By their time lines, or in a log without those by the drone's clock."""
    if marks := list(_TIME_LINE.finditer(text)):
        times = [int(m[1]) * 3600 + int(m[2]) * 60 + float(m[3].replace(",", ".")) for m in marks]
    else:
        clocks = {mark: clock for mark in _CLOCK.finditer(text) if (clock := _clock(mark))}
        marks = list(clocks)
        times = [(clock - clocks[marks[0]]).total_seconds() for clock in clocks.values()]
    spans = itertools.pairwise([*(mark.start() for mark in marks), len(text)])
    return [Cue(time, text[start:end]) for time, (start, end) in zip(times, spans, strict=True)]


def start_time(cues: Iterable[Cue]) -> datetime | None:
    """On the drone's clock."""
    marks = (mark for cue in cues for mark in _CLOCK.finditer(cue.text))
    return next(filter(None, map(_clock, marks)), None)


def parse_track(cues: Sequence[Cue]) -> list[Fix]:
    """Raises `UnreadableMedia` rather than guess."""
    if not cues:
        raise UnreadableMedia("is empty or broken")
    if any(later.time < earlier.time for earlier, later in itertools.pairwise(cues)):
        raise UnreadableMedia("has times that run backwards")
    pairs = [pair for pair in map(_pair, cues) if pair and (pair.first or pair.second)]
    forms = {pair.form for pair in pairs}
    order = {form: _latitude_is_first([p for p in pairs if p.form is form]) for form in forms}
    fixes = [pair.fix(first) for pair in pairs if (first := order[pair.form]) is not None]
    if pairs and not fixes:
        raise UnreadableMedia("does not say whether latitude or longitude comes first")
    if real := [fix for fix in fixes if fix.place.is_real]:
        return _without_jumps(real)
    if any(_ANY_POSITION.search(cue.text) for cue in cues):
        raise UnreadableMedia("has no GPS fix")
    raise UnreadableMedia("records no position")


def _clock(mark: re.Match[str]) -> datetime | None:
    year, month, day, hour, minute, second, thousandths = map(int, mark.groups("0"))
    with contextlib.suppress(ValueError):
        return datetime(year, month, day, hour, minute, second, 1000 * thousandths)
    return None


def _pair(cue: Cue) -> _Pair | None:
    if (latitude := _LATITUDE.search(cue.text)) and (longitude := _LONGITUDE.search(cue.text)):
        return _Pair(cue.time, float(latitude[1]), float(longitude[1]), Form.LABELLED)
    if (triple := _TRIPLE.search(cue.text)) and triple[3] != "0":  # With no satellite it is stale.
        first, second, third = triple.groups("")
        return _Pair(cue.time, float(first), float(second), _form(third))
    return None


def _form(third: str) -> Form:
    if re.fullmatch(r"\d\d?", third) and int(third) <= MOST_SATELLITES:
        return Form.SATELLITES
    return Form.METRES if third.endswith("M") else Form.OTHER


def _latitude_is_first(pairs: Sequence[_Pair]) -> bool | None:
    """Labels say so. Otherwise the numbers may, as no latitude exceeds 90; and then the form."""
    form = pairs[0].form
    if form is Form.LABELLED:
        return True
    first = statistics.median(abs(pair.first) for pair in pairs)
    second = statistics.median(abs(pair.second) for pair in pairs)
    if max(first, second) > 90:
        return first < second
    return None if form is Form.OTHER else form is Form.METRES


def _without_jumps(fixes: Sequence[Fix]) -> list[Fix]:
    """The longest stretch without a jump, and those that a drone could fly to from there."""
    stretches = [[fixes[0]]]
    for earlier, later in itertools.pairwise(fixes):
        if not _can_fly(earlier, later):
            stretches.append([])
        stretches[-1].append(later)
    longest = max(range(len(stretches)), key=lambda number: len(stretches[number]))
    track = stretches[longest]
    for stretch in stretches[longest + 1 :]:
        if _can_fly(track[-1], stretch[0]):
            track += stretch
    for stretch in reversed(stretches[:longest]):
        if _can_fly(stretch[-1], track[0]):
            track[:0] = stretch
    if len(track) < LEAST_AGREEING * len(fixes):
        raise UnreadableMedia("jumps between places that are far apart")
    return track


def _can_fly(earlier: Fix, later: Fix) -> bool:
    distance = math.hypot(*later.place.offset(earlier.place))
    return distance <= SLACK + TOP_SPEED * (later.time - earlier.time)
