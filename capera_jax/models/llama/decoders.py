"""Makes a Llama a decoder that continues a prompt of text, or one of text and frames."""

from functools import partial
from types import MappingProxyType

import flax.linen as nn
import jax
import jax.numpy as jnp

from capera_jax.models.decoder import Captions, Contexts, SearchState
from capera_jax.models.llama.model import Llama
from capera_jax.models.transformer.model import packed_mask
from capera_jax.nn.array_types import Array, Bool, Float, Int, PRNGKeyArray
from capera_jax.nn.layers import Activations
from capera_jax.nn.variables import PROMPT

PADDING = -1  # This token may stand anywhere in a prompt. It has no position, and nothing sees it.


class PrefixDecoder(nn.Module):
    """Continues a prefix. All beams of an event share one cache, as in `TransformerDecoder`."""

    cast_before_search = r"\w+_(kernel|lora_A|lora_B)"  # These are read only in `dtype`.
    kernels = MappingProxyType({r"\w+_kernel": (-1,)})  # These can be quantised.
    dtype = property(lambda self: self.llama.dtype)

    llama: Llama

    def _prefill(
        self,
        x: Activations,
        real: Bool[Array, "events prefix"],
        shared: int,
        beams: int,
        length: int,
    ) -> SearchState:
        """Fills the cache. All events begin with `shared` equal tokens, which are computed once."""
        positions = real.cumsum(axis=1) - 1
        visible = jnp.tri(real.shape[1], dtype=bool) & real[:, None]
        if len(x) == 1 or not shared:  # With nothing to share, the weights are read only once.
            _, past = self.llama(x, positions, visible)
        else:
            head, rest = slice(shared), slice(shared, None)
            _, common = self.llama(x[:1, head], positions[:1, head], visible[:1, head, head])
            common = jax.tree.map(partial(jnp.repeat, repeats=len(x), axis=2), common)
            _, own = self.llama(x[:, rest], positions[:, rest], visible[:, rest], common)
            past = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-2), common, own)
        none, room = (0, 0), (0, beams * length)
        cache = jax.tree.map(partial(jnp.pad, pad_width=(none, none, none, none, room, none)), past)
        seen = jnp.pad(real, (none, room))[:, None].repeat(beams, axis=1)
        return SearchState((cache, jnp.int32(real.shape[1]), real.sum(axis=1)), seen)

    def step(
        self, state: SearchState, tokens: Int[Array, "events beams"], position: Int[Array, ""]
    ) -> tuple[Float[Array, "events beams vocab"], SearchState]:
        """Returns the logits of the word after `tokens`, and the new state."""
        (cache, filled, prefix), seen = state
        events, beams = tokens.shape
        itself = jnp.broadcast_to(jnp.eye(beams, dtype=bool), (events, beams, beams))
        visible = jnp.concatenate([seen, itself], axis=-1)
        x, new = self.llama(self.llama.embed(tokens), prefix[:, None] + position, visible, cache)
        append = partial(jax.lax.dynamic_update_slice_in_dim, start_index=filled)
        cache = jax.tree.map(partial(append, axis=-2), cache, new)
        seen = append(seen, itself, axis=-1)
        return self.llama.logits(x), SearchState((cache, filled + beams, prefix), seen)


class ChatDecoder(PrefixDecoder):
    """Continues a different prompt for each event."""

    shared: int  # All prompts begin with this many equal tokens.

    def start(self, prompts: Int[Array, "events prefix"], beams: int, length: int) -> SearchState:
        """Returns the state before the first word."""
        real = prompts != PADDING
        return self._prefill(self.llama.embed(prompts), real, self.shared, beams, length)


class VisionDecoder(PrefixDecoder):
    """Continues a prompt, with an event's context in place of its image tokens.

    The prompt is passed with the variables, in the collection PROMPT, so that another question
    runs the same program. "head" holds its first tokens, which all events share, and "rest" the
    others. In a search, "rest" may have a row for each event.
    """

    image: int  # This token marks a place for one token of the context.
    prompt_lengths: tuple[int, int]  # Only `init` reads these, for the shapes of the two parts.

    def setup(self) -> None:
        """Declares the two parts of the prompt."""
        head, rest = self.prompt_lengths
        self.head = self.variable(PROMPT, "head", jnp.zeros, head, jnp.int32)
        self.rest = self.variable(PROMPT, "rest", jnp.zeros, rest, jnp.int32)

    def _prefix(self, contexts: Contexts) -> tuple[Activations, Bool[Array, "#events prefix"]]:
        """Returns each event's embedded prompt, and which of the tokens are not padding."""
        rest = jnp.atleast_2d(self.rest.value)
        prompts = jnp.concatenate([jnp.tile(self.head.value, (len(rest), 1)), rest], axis=1)
        is_image = (prompts == self.image)[..., None]
        pictures = jnp.take_along_axis(contexts, is_image.cumsum(axis=1) - 1, axis=1, mode="clip")
        return jnp.where(is_image, pictures, self.llama.embed(prompts)), prompts != PADDING

    def __call__(
        self, contexts: Contexts, captions: Captions, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows length"]:
        """Returns the log-probability of each target. Nothing drops out, so the key is unused."""
        rows, slots = captions.contexts.shape
        # Rows fetch their contexts from other devices, so the prompt's words are added afterwards.
        prefixes, [real] = self._prefix(contexts[captions.contexts.reshape(-1)])
        prefixes = prefixes.reshape(rows, slots * len(real), -1)
        x = jnp.concatenate([prefixes, self.llama.embed(captions.tokens)], axis=1)
        in_prefixes = jnp.tile(real.cumsum() - 1, (rows, slots))
        positions = jnp.concatenate([in_prefixes, real.sum() + captions.positions], axis=1)
        real_keys = jnp.append(jnp.tile(real, slots), jnp.ones(captions.tokens.shape[1], bool))
        x, _ = self.llama(x, positions, packed_mask(captions, len(real)) & real_keys)
        logits = self.llama.logits(x[:, prefixes.shape[1] :])
        targets = jnp.take_along_axis(logits, captions.targets[..., None], axis=-1)[..., 0]
        return targets - jax.nn.logsumexp(logits, axis=-1)

    def start(self, contexts: Contexts, beams: int, length: int) -> SearchState:
        """Returns the state before the first word."""
        x, real = self._prefix(contexts)
        real = jnp.broadcast_to(real, x.shape[:2])
        return self._prefill(x, real, len(self.head.value), beams, length)
