"""Makes events harder to recognise in training, so that the DNC has a reason to use its memory."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from capera_jax.models.dnc.pooling import LENGTH_COLUMNS

PooledEvents = Float[np.ndarray, "events steps width+lengths"]


@dataclass(frozen=True)
class EventNoise:
    """The random changes that training makes to one video's events."""

    deviation: float = 0.0  # The standard deviation of the Gaussian noise.
    blend: float = 0.0  # The greatest share that another event may have in an event's features.
    wipe: float = 0.0  # The probability that an event begins with an empty memory.

    def disturbed(self, events: PooledEvents, rng: np.random.Generator) -> PooledEvents:
        """Blends each event with a random one of its video, and adds noise. Lengths stay.

        All steps of an event get the same noise, since the model would average separate ones away.
        """
        features, lengths = np.split(events, [-LENGTH_COLUMNS], axis=-1)
        count, _, width = features.shape
        others = features[rng.integers(count, size=count)]
        shares = self.blend * rng.random((count, 1, 1), np.float32)
        noise = self.deviation * rng.standard_normal((count, 1, width), np.float32)
        return np.concatenate([features + shares * (others - features) + noise, lengths], axis=-1)

    def wiped(self, events: int, rng: np.random.Generator) -> Bool[np.ndarray, " events"]:
        """Draws the events that begin with an empty memory, so that no video is learnt by heart."""
        return rng.random(events) < self.wipe
