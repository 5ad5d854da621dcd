"""Any encoder joined to any decoder: all that the training loop and the search see."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from capera_jax.models.array_types import Array, Float, Int, PRNGKeyArray
from capera_jax.models.decoder import Captions, Contexts, SearchState, subkey


class CaptionModel(nn.Module):
    encoder: nn.Module
    decoder: nn.Module

    def __call__(
        self, inputs: Any, captions: Captions, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows length"]:
        """The log-probability of each target, and 0 on padding. A key turns dropout on."""
        contexts, _ = self.encoder(inputs, None, subkey(key, 0))
        return self.logprobs(contexts, captions, subkey(key, 1))

    def encode(self, inputs: Any, carry: Any) -> tuple[Contexts, Any]:
        """One context for each event, and what the next events should remember."""
        return self.encoder(inputs, carry)

    def logprobs(
        self, contexts: Contexts, captions: Captions, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows length"]:
        return jnp.where(captions.slots >= 0, self.decoder(contexts, captions, key), 0)

    def start(self, contexts: Contexts, beams: int, length: int) -> SearchState:
        return self.decoder.start(contexts, beams, length)

    def step(
        self, state: SearchState, tokens: Int[Array, "events beams"], position: Int[Array, ""]
    ) -> tuple[Float[Array, "events beams vocab"], SearchState]:
        return self.decoder.step(state, tokens, position)
