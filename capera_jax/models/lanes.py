"""What an encoder of whole videos reads."""

from typing import Any, NamedTuple

import numpy as np

from capera_jax.nn.array_types import Array, Bool, Float, Int


class Lanes(NamedTuple):
    """Videos laid end to end in parallel lanes, each video as its events in order."""

    features: Float[Array, "lanes time features"]
    video_start: Bool[Array, "lanes time"]
    event_start: Bool[Array, "lanes time"]  # Also true at a video's start.
    valid: Bool[Array, "lanes time"]  # False on padding, which lies only at a lane's end.
    ids: Int[Array, "lanes time"]  # Each step's id for dropout.
    ends: Int[Array, "lanes events"]  # Each event's last step; 0 in unused places.


def empty_lanes(lanes: int, time: int, events: int, width: int) -> Any:
    """Lanes of nothing but padding, as NumPy arrays to be filled in."""
    arrays: dict[str, Any] = {
        "features": np.zeros((lanes, time, width), np.float32),
        "video_start": np.zeros((lanes, time), bool),
        "event_start": np.zeros((lanes, time), bool),
        "valid": np.zeros((lanes, time), bool),
        "ids": np.zeros((lanes, time), np.int32),
        "ends": np.zeros((lanes, events), np.int32),
    }
    return Lanes(**arrays)
