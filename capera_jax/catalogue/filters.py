"""The conditions that narrow a search."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, get_args

from capera_jax.errors import InputError, refuse_if
from capera_jax.media.motion.records import Camera

CAMERAS = [name for literal in get_args(Camera) for name in get_args(literal)]


class Range(NamedTuple):
    """The numbers from `low` to `high`, with both ends."""

    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def parse(cls, text: str, flag: str) -> Self:
        """Reads "LOW,HIGH", in which either end may be left empty."""
        try:
            low, high = (end.strip() for end in text.split(","))
            parsed = cls(float(low or -math.inf), float(high or math.inf))
            if parsed.low <= parsed.high:
                return parsed
        except ValueError:
            pass
        raise InputError(
            f"{flag} takes LOW,HIGH with the lower number first, not {text!r}. "
            f"An end may be left empty, as in {flag}=5, or {flag}=,30"
        )


@dataclass(frozen=True)
class Filter:
    """What must have been measured of a moment. Each field names a column of `measurements`."""

    camera: str | None = None
    moving: bool | None = None
    height: Range | None = None
    speed: Range | None = None

    def __post_init__(self) -> None:
        refuse_if(
            self.camera not in (None, *CAMERAS),
            f"--camera takes one of {', '.join(CAMERAS)}, not {self.camera!r}.",
        )

    @property
    def conditions(self) -> dict[str, Any]:
        """The fields that are set."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def as_sql(self) -> tuple[str, list[Any]]:
        """Returns an expression and its values. It is NULL where an unknown field would decide."""
        tests, values = ["TRUE"], list[Any]()
        for name, value in self.conditions.items():
            is_range = isinstance(value, Range)
            tests.append(f"{name} BETWEEN ? AND ?" if is_range else f"{name} = ?")
            values += value if is_range else [value]
        return " AND ".join(tests), values
