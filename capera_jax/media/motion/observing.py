"""Compares a frame with its neighbours."""

from capera_jax.media.motion.records import Observation, View


def observe(before: View | None, view: View, after: View | None) -> Observation:
    """Returns what the frame shows."""
    return Observation(view.time, None, None)
