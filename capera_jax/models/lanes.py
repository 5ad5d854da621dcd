"""What an encoder of whole videos reads."""

from typing import NamedTuple

from capera_jax.models.array_types import Array, Bool, Float, Int


class Lanes(NamedTuple):
    """Videos laid end to end in parallel lanes, each video as its events in order."""

    features: Float[Array, "lanes time features"]
    video_start: Bool[Array, "lanes time"]
    event_start: Bool[Array, "lanes time"]  # Also true at a video's start.
    valid: Bool[Array, "lanes time"]  # False on padding, which lies only at a lane's end.
    ids: Int[Array, "lanes time"]  # Each step's id for dropout.
    ends: Int[Array, "lanes events"]  # Each event's last step; 0 in unused places.
