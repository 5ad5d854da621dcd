"""An encoder, a decoder and perhaps a localiser: all that the loop and the search see."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp

from capera_jax.models.decoder import Captions, Contexts, SearchState, subkey
from capera_jax.models.localiser.model import BySpan, Timelines, poisson_loss
from capera_jax.nn.array_types import Array, Float, Int, PRNGKeyArray
from capera_jax.nn.variables import Variables


class Batch(NamedTuple):
    """In a step, every array has a leading axis of parts whose gradients are accumulated."""

    inputs: Any
    captions: Captions
    timelines: Timelines | None = None  # For a model with a localiser.


class CaptionModel(nn.Module):
    encoder: nn.Module
    decoder: nn.Module
    localiser: Any = None

    def __call__(
        self, inputs: Any, captions: Captions, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows length"]:
        """The log-probability of each target, and 0 on padding. A key turns dropout on."""
        contexts, _ = self.encoder(inputs, None, subkey(key, 0))
        return self.logprobs(contexts, captions, subkey(key, 1))

    def all_parts(
        self,
        inputs: Any,
        captions: Captions,
        timelines: Timelines | None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Array, Array | None]:
        """Runs all that a training batch does, to learn its variables and its cost."""
        return self(inputs, captions, key), timelines and self.localiser_loss(timelines, key)

    def localiser_loss(self, timelines: Timelines, key: PRNGKeyArray | None) -> Float[Array, ""]:
        return poisson_loss(self.localiser(timelines, subkey(key, 2)), timelines)

    def rates(self, timelines: Timelines) -> BySpan:
        return self.localiser.rates(timelines)

    def encode(self, inputs: Any, carry: Any) -> tuple[Contexts, Any]:
        """One context for each event, and what the next events should remember."""
        return self.encoder(inputs, carry)

    def logprobs(
        self, contexts: Contexts, captions: Captions, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows length"]:
        return jnp.where(captions.slots >= 0, self.decoder(contexts, captions, key), 0)

    @nn.nowrap
    def cast_for_search(self, variables: Variables) -> Variables:
        """Lets a decoder of ours cast its weights before a search, which reads no others."""
        cast = getattr(self.decoder, "cast_for_search", None)
        return cast(variables) if cast else variables

    def start(self, contexts: Contexts, beams: int, length: int) -> SearchState:
        return self.decoder.start(contexts, beams, length)

    def step(
        self, state: SearchState, tokens: Int[Array, "events beams"], position: Int[Array, ""]
    ) -> tuple[Float[Array, "events beams vocab"], SearchState]:
        return self.decoder.step(state, tokens, position)
