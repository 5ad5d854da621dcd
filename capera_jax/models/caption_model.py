"""Joins an encoder, a decoder and any localiser into the one model that callers see."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp

from capera_jax.models.decoder import Captions, Contexts, SearchState, subkey
from capera_jax.models.localiser.model import BySpan, Timelines, poisson_loss
from capera_jax.nn.array_types import Array, Float, Int, PRNGKeyArray


class Batch(NamedTuple):
    """Holds one batch. In a step, each array has a leading axis of gradient accumulation."""

    inputs: Any
    captions: Captions
    timelines: Timelines | None = None  # Only a model with a localiser has these.


class CaptionModel(nn.Module):
    """Gives every family's model the same methods, for the training loop and the search."""

    encoder: nn.Module
    decoder: nn.Module
    localiser: Any = None

    def __call__(
        self, inputs: Any, captions: Captions, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows length"]:
        """Returns the log-probability of each target, or 0 on padding. A key turns dropout on."""
        contexts, _ = self.encoder(inputs, None, subkey(key, 0))
        return self.logprobs(contexts, captions, subkey(key, 1))

    def all_parts(
        self,
        inputs: Any,
        captions: Captions,
        timelines: Timelines | None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Array, Array | None]:
        """Runs every part that training does, to find the model's variables and its cost."""
        return self(inputs, captions, key), timelines and self.localiser_loss(timelines, key)

    def localiser_loss(self, timelines: Timelines, key: PRNGKeyArray | None) -> Float[Array, ""]:
        """Returns the localiser's loss on these videos."""
        return poisson_loss(self.localiser(timelines, subkey(key, 2)), timelines)

    def rates(self, timelines: Timelines) -> BySpan:
        """Returns how many events the localiser expects on each span."""
        return self.localiser.rates(timelines)

    def encode(self, inputs: Any, carry: Any) -> tuple[Contexts, Any]:
        """Returns one context for each event, and the carry for the events that follow."""
        return self.encoder(inputs, carry)

    def logprobs(
        self, contexts: Contexts, captions: Captions, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows length"]:
        """Returns the log-probability of each target, given the encoder's contexts."""
        return jnp.where(captions.slots >= 0, self.decoder(contexts, captions, key), 0)

    def start(self, contexts: Contexts, beams: int, length: int) -> SearchState:
        """Returns the decoder's state before the first word."""
        return self.decoder.start(contexts, beams, length)

    def step(
        self, state: SearchState, tokens: Int[Array, "events beams"], position: Int[Array, ""]
    ) -> tuple[Float[Array, "events beams vocab"], SearchState]:
        """Returns the logits of the word after `tokens`, and the decoder's new state."""
        return self.decoder.step(state, tokens, position)
