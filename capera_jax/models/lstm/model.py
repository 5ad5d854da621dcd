"""The LSTM decoder (Kim et al., Eqs. 9-11)."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from capera_jax.models.decoder import Captions, Contexts, SearchState, TiedEmbedding, subkey
from capera_jax.nn.array_types import Array, Float, Int, PRNGKeyArray
from capera_jax.nn.dropout import dropout
from capera_jax.nn.linear import Linear, weight
from capera_jax.parallel.devices import on_cpu

Hidden = Float[Array, "*batch width"]


def advance(cell: Hidden, gates: Float[Array, "*batch 4*width"]) -> tuple[Hidden, Hidden]:
    """Returns the next cell and hidden state (Eq. 10). The forget gate starts open."""
    keep, admit, show, candidate = jnp.split(gates, 4, axis=-1)
    cell = nn.sigmoid(keep + 1) * cell + nn.sigmoid(admit) * jnp.tanh(candidate)
    return cell, nn.sigmoid(show) * jnp.tanh(cell)


class LstmDecoder(nn.Module):
    """Writes a caption with one LSTM layer, whose first state is the mean of the context."""

    cast_before_search = "kernel|table|recurrent"  # These are read only in `dtype`.

    vocabulary: int
    width: int = 1024
    embedding_width: int = 300
    dropout: float = 0.3
    feed_context: bool = False  # If so, the context also enters the gates at every word.
    dtype: Any = jnp.float32

    def setup(self) -> None:
        """Declares the embedding table and the layers."""
        init, gates = nn.initializers.lecun_normal(), 4 * self.width
        linear = partial(Linear, dtype=self.dtype, kernel_init=init)
        self.embedding = TiedEmbedding(self.vocabulary, self.embedding_width, self.dtype)
        self.bridge = linear(self.width, (None, "embed"))
        self.input = linear(gates, ("embed", "mlp"))
        self.recurrent = weight(self, "recurrent", (self.width, gates), ("embed", "mlp"), init=init)
        if self.feed_context:
            self.context_input = linear(gates, ("embed", "mlp"), bias=False)
        self.output = linear(self.embedding_width, ("mlp", "embed"))

    def _initial(self, contexts: Contexts) -> Float[Array, "events width"]:
        """Returns Eq. 9's vector, which starts both the cell and the hidden state."""
        context = contexts.mean(axis=1).astype(self.dtype)
        return context if context.shape[-1] == self.width else self.bridge(context)

    def _words(self, tokens: Int[Array, "*batch"]) -> Float[Array, "*batch embedding"]:
        # The table is small in scale, as its use for the output asks; an LSTM wants unit inputs.
        return self.embedding(tokens) * self.embedding_width**0.5

    def __call__(
        self, contexts: Contexts, captions: Captions, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows length"]:
        """Returns the log-probability of each target (the terms of Eq. 12)."""
        by_event = self._initial(contexts)
        initial = by_event[captions.owners]
        words = dropout(self._words(captions.tokens), self.dropout, subkey(key, 0), captions.ids)
        recurrent = self.recurrent.astype(self.dtype)

        def step(state: tuple[Hidden, Hidden], inputs: tuple[Array, ...]) -> tuple[Any, Hidden]:
            gates, first, starts = inputs
            cell, hidden = (jnp.where(starts[:, None], first, part) for part in state)
            cell, hidden = advance(cell, gates + hidden @ recurrent)
            return (cell, hidden), hidden

        if not on_cpu():
            # Each array that a step keeps for the backward pass costs a kernel. This keeps three.
            policy = jax.checkpoint_policies.dots_saveable
            step = jax.checkpoint(step, prevent_cse=False, policy=policy)
        gates = self.input(words)
        if self.feed_context:
            gates += self.context_input(by_event)[captions.owners]
        inputs = (gates, initial, captions.positions == 0)
        by_time = tuple(array.swapaxes(0, 1) for array in inputs)
        _, hidden = jax.lax.scan(step, (initial[:, 0], initial[:, 0]), by_time)
        hidden = dropout(hidden.swapaxes(0, 1), self.dropout, subkey(key, 1), captions.ids)
        return self.embedding.logprobs(self.output(hidden), captions)

    def start(self, contexts: Contexts, beams: int, length: int) -> SearchState:
        """Returns the state before the first word."""
        by_event = self._initial(contexts)[:, None]
        initial = by_event.repeat(beams, axis=1)
        fed = self.context_input(by_event) if self.feed_context else ()
        return SearchState(shared=fed, beams=(initial, initial))

    def step(
        self, state: SearchState, tokens: Int[Array, "events beams"], position: Int[Array, ""]
    ) -> tuple[Float[Array, "events beams vocab"], SearchState]:
        """Returns the logits of the word after `tokens` (Eq. 11), and the new state."""
        fed, (cell, hidden) = state
        gates = self.input(self._words(tokens)) + hidden @ self.recurrent.astype(self.dtype)
        cell, hidden = advance(cell, gates + fed if self.feed_context else gates)
        return self.embedding.logits(self.output(hidden)), SearchState(fed, (cell, hidden))
