"""A Llama as the search and the training loop see it: behind a prompt of text, or of frames too."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from capera_jax.models.decoder import Captions, Contexts, SearchState
from capera_jax.models.llama.model import Llama, Tokens
from capera_jax.models.transformer.model import packed_mask
from capera_jax.nn.array_types import Array, Bool, Float, Int, PRNGKeyArray


class Continuing(nn.Module):
    """Goes on from a prefix, with the one cache for all beams that `TransformerDecoder` has."""

    llama: Llama

    def _prefill(
        self, x: Tokens, real: Bool[Array, "events prefix"], n: int, beams: int, length: int
    ) -> SearchState:
        """The first `n` tokens are the same for all events, and are computed once."""
        positions = real.cumsum(axis=1) - 1
        visible = jnp.tri(real.shape[1], dtype=bool) & real[:, None]
        if len(x) == 1:  # With nothing to share, the weights are read once.
            _, past = self.llama(x, positions, visible)
        else:
            _, common = self.llama(x[:1, :n], positions[:1, :n], visible[:1, :n, :n])
            common = common.repeat(len(x), axis=2)
            _, own = self.llama(x[:, n:], positions[:, n:], visible[:, n:], common)
            past = jnp.concatenate([common, own], axis=-2)
        none, room = (0, 0), (0, beams * length)
        stored = jnp.pad(past, (none, none, none, none, room, none))
        seen = jnp.pad(real, (none, room))[:, None].repeat(beams, axis=1)
        return SearchState((stored, jnp.int32(real.shape[1]), real.sum(axis=1)), seen)

    def step(
        self, state: SearchState, tokens: Int[Array, "events beams"], position: Int[Array, ""]
    ) -> tuple[Float[Array, "events beams vocab"], SearchState]:
        """The logits of the word after `tokens`."""
        (stored, filled, prefix), seen = state
        (events, beams), positions = tokens.shape, prefix[:, None] + position
        itself = jnp.broadcast_to(jnp.eye(beams, dtype=bool), (events, beams, beams))
        visible = jnp.concatenate([seen, itself], axis=-1)
        x, new = self.llama(self.llama.embed(tokens), positions, visible, stored)
        stored = jax.lax.dynamic_update_slice_in_dim(stored, new, filled, axis=-2)
        seen = jax.lax.dynamic_update_slice_in_dim(seen, itself, filled, axis=-1)
        return self.llama.logits(x), SearchState((stored, filled + beams, prefix), seen)


class ChatDecoder(Continuing):
    """Each event has a prompt of its own, in which -1 is padding."""

    shared: int  # So many columns are the same in all prompts.

    def start(self, prompts: Int[Array, "events prefix"], beams: int, length: int) -> SearchState:
        return self._prefill(self.llama.embed(prompts), prompts >= 0, self.shared, beams, length)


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
        # Rows fetch their contexts from other devices, so the prompt's words are added afterwards.
        prefixes = self._prefix(contexts[captions.contexts.reshape(-1)])
        prefixes = prefixes.reshape(rows, slots * prefix, -1)
        x = jnp.concatenate([prefixes, self.llama.embed(captions.tokens)], axis=1)
        in_prefixes = jnp.tile(jnp.arange(prefix), (rows, slots))
        positions = jnp.concatenate([in_prefixes, prefix + captions.positions], axis=1)
        x, _ = self.llama(x, positions, packed_mask(captions, prefix))
        logits = self.llama.logits(x[:, slots * prefix :])
        targets = jnp.take_along_axis(logits, captions.targets[..., None], axis=-1)[..., 0]
        return targets - jax.nn.logsumexp(logits, axis=-1)

    def start(self, contexts: Contexts, beams: int, length: int) -> SearchState:
        x, shared = self._prefix(contexts), self.prompt.index(self.image)
        return self._prefill(x, jnp.ones(x.shape[:2], bool), shared, beams, length)
