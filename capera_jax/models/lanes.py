"""Defines the input of an encoder that reads whole videos."""

from typing import Any, NamedTuple

import numpy as np

from capera_jax.nn.array_types import Array, Bool, Float, Int


class Lanes(NamedTuple):
    """Holds videos end to end in parallel lanes, each video as its events in order."""

    features: Float[Array, "lanes time features"]
    video_start: Bool[Array, "lanes time"]
    event_start: Bool[Array, "lanes time"]  # This is also true at a video's start.
    valid: Bool[Array, "lanes time"]  # This is false on padding, which lies only at a lane's end.
    ids: Int[Array, "lanes time"]  # Dropout draws each step's mask from its id.
    ends: Int[Array, "lanes events"]  # This is each event's last step, or 0 if unused.


def empty_lanes(lanes: int, time: int, events: int, width: int) -> Any:
    """Returns lanes that hold only padding, as NumPy arrays to be filled in."""
    arrays: dict[str, Any] = {
        "features": np.zeros((lanes, time, width), np.float32),
        "video_start": np.zeros((lanes, time), bool),
        "event_start": np.zeros((lanes, time), bool),
        "valid": np.zeros((lanes, time), bool),
        "ids": np.zeros((lanes, time), np.int32),
        "ends": np.zeros((lanes, events), np.int32),
    }
    return Lanes(**arrays)
