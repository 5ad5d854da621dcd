"""Chooses the frames that an event shows when its time is frozen or shuffled."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from capera_jax.annotations.records import Event, Example
from capera_jax.storage import files


@dataclass(frozen=True)
class FrameOrder:
    """Repeats an event's middle frame, or else shuffles its frames."""

    frozen: bool

    def __call__(self, video: Example, event: Event, count: int) -> Int[np.ndarray, " count"]:
        """Returns which of an event's `count` frames stands in each place.

        A shuffle is seeded by the footage and the span alone, so it is the same for every model,
        batch and host. It never leaves two or more frames in their order.
        """
        if self.frozen:
            return np.full(count, count // 2)
        seed = files.digest([video.digest or video.id, float(event.start), float(event.end)])
        rng, order = np.random.default_rng(list(seed.encode())), np.arange(count)
        while count > 1 and (np.diff(order) > 0).all():
            rng.shuffle(order)
        return order
