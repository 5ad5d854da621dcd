"""The GPT-like decoder (Bashmal et al., 3.3): a causal transformer behind a visual prefix."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from capera_jax.models.decoder import Captions, Contexts, SearchState, TiedEmbedding, subkey
from capera_jax.nn.array_types import Array, Bool, Float, Int, PRNGKeyArray
from capera_jax.nn.dropout import dropout
from capera_jax.nn.layers import Attend, Block, Heads, attend
from capera_jax.nn.linear import Linear, small_normal

EPSILON = 1e-5  # This and the tanh form of GELU are GPT-2's, so that its weights fit.


def packed_mask(captions: Captions, prefix: int) -> Bool[Array, "rows tokens tokens"]:
    """Lets each token of a packed row see only its own prefix and its own earlier words."""
    rows, slots = captions.contexts.shape
    prefix_slots = jnp.broadcast_to(jnp.arange(slots).repeat(prefix), (rows, slots * prefix))
    slot = jnp.concatenate([prefix_slots, captions.slots], axis=1)
    reach = jnp.concatenate([jnp.zeros_like(prefix_slots), captions.positions], axis=1)
    index = jnp.arange(slot.shape[1])
    distance = index[:, None] - index
    in_reach = (index < slots * prefix) | (distance <= reach[:, :, None])
    return (slot[:, :, None] == slot[:, None, :]) & (distance >= 0) & in_reach


class KeyValueCache:
    """Serves as one layer's `attend`, and stores the new keys and values at `offset`."""

    def __init__(
        self,
        stored: Sequence[Float[Array, "events heads tokens size"]],
        offset: int | Int[Array, ""],
        visible: Bool[Array, "events queries tokens"],
    ) -> None:
        self.stored, self.offset, self.visible = tuple(stored), offset, visible

    def __call__(self, query: Heads, key: Heads, value: Heads) -> Heads:
        # Heads come before tokens in the cache, so that the products need not transpose it.
        self.stored = tuple(
            jax.lax.dynamic_update_slice_in_dim(old, new.swapaxes(1, 2), self.offset, axis=2)
            for old, new in zip(self.stored, (key, value), strict=True)
        )
        keys, values = (array.swapaxes(1, 2) for array in self.stored)
        return attend(query, keys, values, visible=self.visible[:, None])


class TransformerDecoder(nn.Module):
    """Writes a caption with GPT-2's layers, after the context as a prefix."""

    row_length: ClassVar[int] = 256  # Attention would make longer packed rows costly.
    cast_before_search = "kernel|table"  # These are read only in `dtype`.

    vocabulary: int
    positions: int  # This counts the tokens of the prefix and of the longest caption.
    width: int = 768
    layers: int = 4
    heads: int = 12
    dropout: float = 0.1
    dtype: Any = jnp.float32

    def setup(self) -> None:
        """Declares the embeddings and the layers."""
        self.embedding = TiedEmbedding(self.vocabulary, self.width, self.dtype)
        self.position = self.param("position", small_normal, (self.positions, self.width))
        self.bridge = Linear(self.width, (None, "embed"), self.dtype, name="bridge")
        self.blocks = [
            Block(self.heads, 4 * self.width, nn.gelu, EPSILON, self.dtype)
            for _ in range(self.layers)
        ]
        self.norm = nn.LayerNorm(EPSILON, dtype=self.dtype)

    def _prefix(self, contexts: Contexts) -> Contexts:
        if contexts.shape[-1] != self.width:
            contexts = self.bridge(contexts)
        return (contexts + self.position[: contexts.shape[1]]).astype(self.dtype)

    def _words(
        self, tokens: Int[Array, "*batch"], positions: Int[Array, "..."]
    ) -> Float[Array, "*batch width"]:
        return self.embedding(tokens) + jnp.asarray(self.position)[positions].astype(self.dtype)

    def _transform(
        self,
        x: Float[Array, "batch tokens width"],
        attends: Sequence[Attend],
        drop: Callable[[Array], Array] = lambda x: x,
    ) -> Float[Array, "batch tokens width"]:
        x = drop(x)
        for block, layer_attend in zip(self.blocks, attends, strict=True):
            x = block(x, layer_attend, drop)
        return self.norm(x)

    def __call__(
        self, contexts: Contexts, captions: Captions, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows length"]:
        """Returns the log-probability of each target (the terms of Eq. 14)."""
        (rows, length), prefix = captions.tokens.shape, contexts.shape[1]
        prefixes = self._prefix(contexts)[captions.contexts].reshape(rows, -1, self.width)
        words = self._words(captions.tokens, prefix + captions.positions)
        prefix_ids = captions.context_ids[..., None] * prefix + jnp.arange(prefix)
        ids = jnp.concatenate([~prefix_ids.reshape(rows, -1), captions.ids], axis=1)
        places = itertools.count()
        x = self._transform(
            jnp.concatenate([prefixes, words], axis=1),
            [partial(attend, visible=packed_mask(captions, prefix)[:, None])] * self.layers,
            lambda x: dropout(x, self.dropout, subkey(key, next(places)), ids),
        )
        return self.embedding.logprobs(x[:, -length:], captions)

    def start(self, contexts: Contexts, beams: int, length: int) -> SearchState:
        """Returns the state before the first word.

        An event's beams share one cache: the prefix, then every beam's token of every step. A beam
        carries only a mask of its own ancestors, so reordering the beams never copies the cache.
        """
        events, prefix, _ = contexts.shape
        tokens = prefix + beams * length
        empty = jnp.zeros((events, self.heads, prefix, self.width // self.heads), self.dtype)
        causal = jnp.tri(prefix, dtype=bool)[None]
        caches = [KeyValueCache((empty, empty), 0, causal) for _ in self.blocks]
        self._transform(self._prefix(contexts), caches)
        room = ((0, 0), (0, 0), (0, tokens - prefix), (0, 0))
        stored = [tuple(jnp.pad(array, room) for array in cache.stored) for cache in caches]
        visible = jnp.broadcast_to(jnp.arange(tokens) < prefix, (events, beams, tokens))
        return SearchState(shared=(stored, jnp.int32(prefix)), beams=visible)

    def step(
        self, state: SearchState, tokens: Int[Array, "events beams"], position: Int[Array, ""]
    ) -> tuple[Float[Array, "events beams vocab"], SearchState]:
        """Returns the logits of the word after `tokens`, and the new state."""
        (stored, prefix), visible = state
        _, beams, cached = visible.shape
        offset = prefix + position * beams
        visible |= jnp.arange(cached) == offset + jnp.arange(beams)[:, None]
        caches = [KeyValueCache(layer, offset, visible) for layer in stored]
        x = self._transform(self._words(tokens, prefix + position), caches)
        stored = [cache.stored for cache in caches]
        return self.embedding.logits(x), SearchState((stored, prefix), visible)
