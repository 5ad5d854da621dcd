"""The conditions that narrow a search, as users write them and as SQL."""

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any, NamedTuple, Self, get_args

from capera_jax.catalogue.records import MARKS
from capera_jax.errors import InputError, refuse_if
from capera_jax.media.motion.records import Camera
from capera_jax.media.tracks import EARTH_RADIUS, Place

CAMERAS = [name for literal in get_args(Camera) for name in get_args(literal)]
UNMARKED = "unmarked"
Numbers = str | Sequence[float | None]  # As text, they have commas between them.
Date = str | date
# A message calls what a moment may lack for each condition by these names.
_NEEDS = {"camera": "single camera motion", "moving": "measured motion"}
_NEEDS |= {"height": "height", "speed": "speed", "after": "date", "before": "date", "near": "place"}


class Range(NamedTuple):
    """The numbers from `low` to `high`, with both ends."""

    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def parse(cls, given: Numbers, flag: str) -> Self:
        """Reads "LOW,HIGH" or a pair, in which either end may be left empty."""
        with contextlib.suppress(TypeError, ValueError):
            low, high = _numbers(given)
            parsed = cls(-math.inf if low is None else low, math.inf if high is None else high)
            if parsed.low <= parsed.high:
                return parsed
        raise InputError(
            f"{flag} takes LOW,HIGH with the lower number first, not {given!r}. "
            f"An end may be left empty, as in {flag}=5, or {flag}=,30"
        )


class Circle(NamedTuple):
    """The places within some metres of a centre."""

    centre: Place
    metres: float

    @classmethod
    def parse(cls, given: Numbers) -> Self:
        """Reads "LAT,LON,METRES", or three numbers."""
        with contextlib.suppress(TypeError, ValueError):
            north, east, metres = (math.nan if one is None else one for one in _numbers(given))
            if abs(north) <= 90 and abs(east) <= 180 and metres > 0:
                return cls(Place(north, east), metres)
        raise InputError(
            f"--near takes LAT,LON,METRES, as in --near=52.37,4.89,500, not {given!r}. The "
            "latitude is from -90 to 90, the longitude from -180 to 180, and the radius above 0."
        )

    def as_sql(self) -> str:
        """Returns the test of whether the camera came inside it during a moment.

        Distances are squared chords of the unit sphere. Only a moment near the edge needs its legs.
        """
        radius = 2 * math.sin(min(self.metres / EARTH_RADIUS, math.pi) / 2)
        to_centre = [
            f"({x!r} - {axis})" for x, axis in zip(self.centre.direction, "xyz", strict=True)
        ]
        step = ["dx", "dy", "dz"]
        distance, along = _dot(to_centre, to_centre), _dot(to_centre, step)
        share = f"max(0, min(1, {along} / {_dot(step, step)}))"  # The nearest point of a leg.
        from_leg = f"{distance} - {share} * (2 * {along} - {share} * {_dot(step, step)})"
        legs = f"SELECT 1 FROM legs WHERE moment = measurements.id AND {from_leg} <= {radius**2!r}"
        is_within_reach = f"{distance} <= ({radius!r} + reach) * ({radius!r} + reach)"
        return (
            f"CASE WHEN x IS NULL THEN NULL WHEN NOT {is_within_reach} THEN FALSE "
            f"WHEN {distance} <= {radius**2!r} THEN TRUE ELSE EXISTS ({legs}) END"
        )


class Clock(NamedTuple):
    """A time as a clock shows it, in seconds since 1970, and that clock's lead on UTC if known."""

    seconds: float
    zone: float | None

    @classmethod
    def of(cls, moment: datetime) -> Self:
        """Splits a time, which may have no zone."""
        offset = moment.utcoffset()
        zone = None if offset is None else offset.total_seconds()
        return cls(moment.replace(tzinfo=UTC).timestamp(), zone)

    @classmethod
    def parse(cls, given: Date, flag: str, time_of_day: time) -> Self:
        """Reads an ISO date, which stands for this time of its day, or a date with a time."""
        text = given.isoformat() if isinstance(given, date) else str(given).strip()
        with contextlib.suppress(ValueError):
            return cls.of(datetime.combine(date.fromisoformat(text), time_of_day))
        with contextlib.suppress(ValueError):
            return cls.of(datetime.fromisoformat(text))
        raise InputError(
            f"{flag} takes an ISO date, such as 2025-06-01 or 2025-06-01T14:30, not {given!r}."
        )

    def is_later_than(self, other: "Clock") -> bool:
        """Compares instants if both zones are known, and otherwise what the clocks show."""
        lead = 0.0 if self.zone is None or other.zone is None else self.zone - other.zone
        return self.seconds - lead > other.seconds


@dataclass(frozen=True)
class Filter:
    """What must be known of a moment. The table `measurements` holds it."""

    camera: str | None = None
    moving: bool | None = None
    height: Range | None = None
    speed: Range | None = None
    after: Clock | None = None
    before: Clock | None = None
    near: Circle | None = None
    mark: str | None = None
    digests: Sequence[str] | None = None  # The moment must be of this footage.

    @classmethod
    def parse(
        cls,
        *,
        camera: str | None = None,
        moving: bool | None = None,
        height: Numbers | None = None,
        speed: Numbers | None = None,
        after: Date | None = None,
        before: Date | None = None,
        near: Numbers | None = None,
        mark: str | None = None,
    ) -> Self:
        """Checks the conditions as the command line or Python gives them."""
        _check_choice("--camera", camera, CAMERAS)
        _check_choice("--mark", mark, [*MARKS, UNMARKED])
        refuse_if(moving not in (None, True, False), f"`moving` is True or False, not {moving!r}.")
        first = None if after is None else Clock.parse(after, "--after", time.min)
        last = None if before is None else Clock.parse(before, "--before", time.max)
        refuse_if(
            first and last and first.is_later_than(last),
            f"No time is after {after} and before {before}. Swap the two dates.",
        )
        heights = None if height is None else Range.parse(height, "--height")
        speeds = None if speed is None else Range.parse(speed, "--speed")
        area = None if near is None else Circle.parse(near)
        return cls(camera, moving, heights, speeds, first, last, area, mark)

    @property
    def conditions(self) -> dict[str, Any]:
        """The fields that are set."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def needs(self) -> list[str]:
        """The names of what a moment must have for this filter to judge it."""
        return list(dict.fromkeys(_NEEDS[name] for name in self.conditions if name in _NEEDS))

    def as_sql(self) -> tuple[str, list[Any]]:
        """Returns an expression and its values. It is NULL where an unknown field would decide."""
        tests = list(self._tests())
        expression = " AND ".join(["TRUE", *(test for test, _ in tests)])
        return expression, [value for _, values in tests for value in values]

    def _tests(self) -> Iterator[tuple[str, Sequence[Any]]]:
        for name in ("camera", "moving", "mark"):
            if (value := getattr(self, name)) is not None:
                yield f"{name} = ?", [value]
        for name in ("height", "speed"):
            if ends := getattr(self, name):
                yield f"{name} BETWEEN ? AND ?", ends
        # Where both zones are known, the camera's clock is moved into the zone of the bound.
        if self.after:
            yield 'clock + "end" - coalesce(zone - ?, 0) >= ?', self.after[::-1]
        if self.before:
            yield "clock + start - coalesce(zone - ?, 0) <= ?", self.before[::-1]
        if self.near:
            yield self.near.as_sql(), []
        if self.digests is not None:
            yield "digest IN (SELECT value FROM json_each(?))", [json.dumps(self.digests)]


def _dot(first: Sequence[str], second: Sequence[str]) -> str:
    return f"({' + '.join(map('{} * {}'.format, first, second))})"


def _numbers(given: Numbers) -> list[float | None]:
    parts = [part.strip() or None for part in given.split(",")] if isinstance(given, str) else given
    return [None if part is None else float(part) for part in parts]


def _check_choice(flag: str, value: str | None, choices: Sequence[str]) -> None:
    listed = ", ".join(choices)
    refuse_if(value not in (None, *choices), f"{flag} takes one of {listed}, not {value!r}.")
