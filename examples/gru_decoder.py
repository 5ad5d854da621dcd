"""A decoder of your own: a GRU whose first state is made of the encoder's context."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import capera_jax


class GruDecoder(nn.Module):
    vocabulary: int
    width: int  # From `decoder.width`.

    def setup(self) -> None:
        self.words = nn.Embed(self.vocabulary, self.width)
        self.bridge = nn.Dense(self.width)
        self.cell = nn.GRUCell(self.width)

    def __call__(self, contexts: jax.Array, captions: Any, key: jax.Array | None) -> jax.Array:
        """Each target's log-probability, [rows, length]. A row holds captions end to end."""

        def advance(cell: nn.GRUCell, hidden: jax.Array, inputs: tuple) -> tuple:
            word, first_state, position = inputs
            return cell(jnp.where(position[:, None] == 0, first_state, hidden), word)

        first_states = self.bridge(contexts.mean(axis=1))[captions.owners]
        inputs = self.words(captions.tokens), first_states, captions.positions
        along_rows = nn.scan(
            advance,
            variable_broadcast="params",
            split_rngs={"params": False},
            in_axes=1,
            out_axes=1,
        )
        _, hidden = along_rows(self.cell, first_states[:, 0], inputs)
        logits = self.words.attend(hidden)
        return -optax.softmax_cross_entropy_with_integer_labels(logits, captions.targets)

    def start(self, contexts: jax.Array, beams: int, length: int) -> tuple:
        """The state of a search: what an event's beams share, and what each has."""
        return (), self.bridge(contexts.mean(axis=1))[:, None].repeat(beams, axis=1)

    def step(self, state: tuple, tokens: jax.Array, position: jax.Array) -> tuple:
        """The logits of the word after `tokens`, [events, beams, vocabulary], and the new state."""
        hidden, _ = self.cell(state[1], self.words(tokens))
        return self.words.attend(hidden), ((), hidden)


if __name__ == "__main__":
    capera_jax.register("decoder", "gru", GruDecoder)
    config = capera_jax.get_config("demo")
    config.decoder.name = "gru"
    config.encoder.frozen = True
    config.data.update(examples=128, frames=2)
    config.train.update(steps=100, batch_size=16, learning_rate=1e-2)
    scores = capera_jax.train(config, "runs/gru")
    capera_jax.export("runs/gru", "runs/gru_model")
    frames = np.random.default_rng(0).integers(0, 256, (8, 64, 64, 3), np.uint8)
    [caption] = capera_jax.load("runs/gru_model").caption(frames)
    print(f"BLEU-1 {scores['test']['bleu_1']:.1f}: {caption.caption}")
