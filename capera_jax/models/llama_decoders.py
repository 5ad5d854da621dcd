"""A Llama as the search and the training loop see it: behind a prompt of text, or of frames too."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from capera_jax.models.array_types import Array, Bool, Float, Int, PRNGKeyArray
from capera_jax.models.decoder import Captions, Contexts, SearchState
from capera_jax.models.llama import KeysAndValues, Llama, Tokens, Visible
from capera_jax.models.transformer import packed_mask


class Continuing(nn.Module):
    """Goes on from a prefix, with the one cache for all beams that `TransformerDecoder` has."""

    llama: Llama

    def _with_room(
        self, stored: KeysAndValues, real: Bool[Array, "events prefix"], beams: int, length: int
    ) -> SearchState:
        none, room = (0, 0), (0, beams * length)
        stored = jnp.pad(stored, (none, none, none, none, room, none))
        visible = jnp.pad(real, (none, room))[:, None].repeat(beams, axis=1)
        return SearchState((stored, jnp.int32(real.shape[1]), real.sum(axis=1)), visible)

    def step(
        self, state: SearchState, tokens: Int[Array, "events beams"], position: Int[Array, ""]
    ) -> tuple[Float[Array, "events beams vocab"], SearchState]:
        """The logits of the word after `tokens`."""
        (stored, offset, prefix), visible = state
        events, beams = tokens.shape
        itself = jnp.broadcast_to(jnp.eye(beams, dtype=bool), (events, beams, beams))
        seen = jnp.concatenate([visible, itself], axis=-1)
        x, new = self.llama(self.llama.embed(tokens), prefix[:, None] + position, seen, stored)
        stored = jax.lax.dynamic_update_slice_in_dim(stored, new, offset, axis=-2)
        visible = jax.lax.dynamic_update_slice_in_dim(visible, itself, offset, axis=-1)
        return self.llama.logits(x), SearchState((stored, offset + beams, prefix), visible)


class ChatDecoder(Continuing):
    """Each event has a prompt of its own, in which -1 is padding."""

    shared: int = 1  # So many columns are the same in all prompts, and are computed once.

    def start(self, prompts: Int[Array, "events prefix"], beams: int, length: int) -> SearchState:
        real, n = prompts >= 0, self.shared
        x, positions = self.llama.embed(prompts), real.cumsum(axis=1) - 1
        visible: Visible = jnp.tri(prompts.shape[1], dtype=bool) & real[:, None]
        _, common = self.llama(x[:1, :n], positions[:1, :n], visible[:1, :n, :n])
        common = common.repeat(len(prompts), axis=2)
        _, rest = self.llama(x[:, n:], positions[:, n:], visible[:, n:], common)
        return self._with_room(jnp.concatenate([common, rest], axis=-2), real, beams, length)


class VisionDecoder(Continuing):
    """All events have one prompt, and the tokens of a context take the places of its `image`s."""

    prompt: tuple[int, ...]  # Up to the token that captions start with.
    image: int

    def _prefix(self, contexts: Contexts) -> Tokens:
        places = [place for place, token in enumerate(self.prompt) if token == self.image]
        words = self.llama.embed(jnp.array(self.prompt))[None].repeat(len(contexts), axis=0)
        return words.at[:, jnp.array(places)].set(contexts.astype(words.dtype))

    def __call__(
        self, contexts: Contexts, captions: Captions, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows length"]:
        """The log-probability of each target. Nothing drops out, so the key is not used."""
        (rows, slots), prefix = captions.contexts.shape, len(self.prompt)
        prefixes = self._prefix(contexts)[captions.contexts].reshape(rows, slots * prefix, -1)
        x = jnp.concatenate([prefixes, self.llama.embed(captions.tokens)], axis=1)
        in_prefixes = jnp.tile(jnp.arange(prefix), (rows, slots))
        positions = jnp.concatenate([in_prefixes, prefix + captions.positions], axis=1)
        x, _ = self.llama(x, positions, packed_mask(captions, prefix))
        logits = self.llama.logits(x[:, slots * prefix :])
        targets = jnp.take_along_axis(logits, captions.targets[..., None], axis=-1)[..., 0]
        return targets - jax.nn.logsumexp(logits, axis=-1)

    def start(self, contexts: Contexts, beams: int, length: int) -> SearchState:
        prefix = len(self.prompt)
        positions, causal = jnp.arange(prefix)[None], jnp.tri(prefix, dtype=bool)[None]
        _, stored = self.llama(self._prefix(contexts), positions, causal)
        return self._with_room(stored, jnp.ones((len(contexts), prefix), bool), beams, length)
