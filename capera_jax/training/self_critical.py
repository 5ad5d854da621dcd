"""Self-critical training (Rennie et al. 2017): the model learns from its own captions' CIDEr-D.

The reward is computed on the devices, over token ids, so the step stays one compiled program.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from capera_jax.decoding.search import Search, sample
from capera_jax.models.caption_model import Batch
from capera_jax.models.decoder import Captions
from capera_jax.nn.array_types import Array, Bool, Float, Int, PRNGKeyArray, UInt32
from capera_jax.nn.variables import Variables

ORDERS, SIGMA = 4, 6.0


def ngrams(
    words: Int[Array, " length"], positions: Int[Array, " length"], xp: Any = jnp
) -> tuple[UInt32[Array, "orders length"], Bool[Array, "orders length"]]:
    """Returns a hash of each n-gram that ends at each word, and whether it is in one caption."""
    hashes = [words.astype(xp.uint32) + 1]
    for _ in range(1, ORDERS):
        mixed = xp.roll(hashes[-1], 1) * xp.uint32(0x9E3779B1)
        hashes.append((mixed ^ mixed >> 15) * xp.uint32(0x85EBCA6B) + hashes[0])
    return xp.stack(hashes), positions >= xp.arange(ORDERS)[:, None]


@dataclass(frozen=True)
class Reward:
    """Computes CIDEr-D with the end token as a word, which penalises an ending like "with a"."""

    hashes: UInt32[np.ndarray, " ngrams"]  # They are sorted.
    weights: Float[np.ndarray, " ngrams"]
    rarest: float

    @classmethod
    def of(cls, events: Iterable[Sequence[Sequence[int]]]) -> Self:
        """Takes the document frequencies from each training event's tokenized captions."""

        def distinct(captions: Sequence[Sequence[int]]) -> np.ndarray:
            words: Any = np.concatenate([caption[1:] for caption in captions])
            positions: Any = np.concatenate([np.arange(len(caption) - 1) for caption in captions])
            hashes, whole = ngrams(words, positions, np)
            return np.unique(hashes[whole])

        documents = [*map(distinct, events)]
        hashes, counts = np.unique(np.concatenate(documents), return_counts=True)
        kept = counts >= min(2, counts.max())  # One occurrence has the same weight as none.
        weights = np.log(len(documents) / counts[kept]).astype(np.float32)
        return cls(hashes[kept], weights, float(np.log(len(documents))))

    def _weigh(self, hashes: UInt32[Array, "orders length"], whole: Bool[Array, "..."]) -> Array:
        known, weights = jnp.asarray(self.hashes), jnp.asarray(self.weights)
        at = jnp.searchsorted(known, hashes).clip(max=len(known) - 1)
        return whole * jnp.where(known[at] == hashes, weights[at], self.rarest)

    def __call__(
        self,
        sampled: Int[Array, "slots samples longest"],
        lengths: Int[Array, "slots samples"],
        row: Captions,
    ) -> Float[Array, "slots samples"]:
        """Scores each slot's samples against that slot's captions, in one packed row."""
        reference_grams, whole = ngrams(row.targets, row.positions)
        weights = self._weigh(reference_grams, whole) ** 2
        first = jnp.arange(len(row.targets)) - row.positions
        same_caption = first[:, None] == first  # Whether two places hold one caption.
        counts = (
            same_caption & (reference_grams[..., None] == reference_grams[:, None]) & whole[:, None]
        ).sum(-1)
        norms = (same_caption * (counts * weights)[:, None]).sum(-1)

        def score(slot: Array, words: Array, length: Array) -> Array:
            places = jnp.arange(len(words))
            sampled_grams, real = ngrams(words, jnp.where(places < length, places, -1))

            def occurrences(hashes: Array) -> Array:
                return ((hashes[..., None] == sampled_grams[:, None]) & real[:, None]).sum(-1)

            norm = (occurrences(sampled_grams) * self._weigh(sampled_grams, real) ** 2).sum(
                -1, keepdims=True
            )
            # An n-gram's term is spread over the places where the reference has it.
            terms = (
                jnp.minimum(occurrences(reference_grams), counts)
                * weights
                / jnp.sqrt(norm * norms + 1e-12)
            )
            penalty = jnp.exp(-((length - same_caption.sum(-1)) ** 2) / (2 * SIGMA**2))
            own = row.slots == slot
            references = jnp.maximum((own & (row.positions == 0)).sum(), 1)
            return 10 / ORDERS * (own * penalty * terms).sum() / references

        return jax.vmap(jax.vmap(score, (None, 0, 0)))(jnp.arange(len(sampled)), sampled, lengths)


@dataclass(frozen=True)
class SelfCritical:
    """The self-critical loss. A sample's baseline is the mean reward of the others (Luo 2020)."""

    reward: Reward
    search: Search  # It says how many samples each event gets.

    def __call__(
        self, model: nn.Module, variables: Variables, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], dict[str, Array]]:
        """Samples captions for each event, and returns the loss and what is to be logged."""
        captions, search = batch.captions, self.search
        (rows, slots), count = captions.contexts.shape, search.samples
        # There is no dropout, so that the model which is scored is the one that sampled.
        encoded: Any = model.apply(variables, batch.inputs, None, method="encode")
        contexts = encoded[0][captions.contexts.reshape(-1)]
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, captions.context_ids.reshape(-1))
        sampled, _, lengths = sample(
            model, search, *jax.lax.stop_gradient((variables, contexts)), keys
        )

        shape = (rows, slots, count)
        rewards = jax.vmap(self.reward)(
            sampled.reshape(*shape, -1), lengths.reshape(shape), captions
        )
        advantages = (rewards - rewards.mean(-1, keepdims=True)) / (count - 1)
        packed = one_in_each_row(sampled, lengths, search.start)
        logprobs: Any = model.apply(variables, contexts, packed, method="logprobs")
        loss = -(advantages * logprobs.sum(-1).reshape(shape)).sum()
        return loss, {"reward": 100 * rewards.mean(-1).sum()}


def one_in_each_row(
    sampled: Int[Array, "events samples longest"], lengths: Int[Array, "events samples"], start: int
) -> Captions:
    """Lays out the sampled captions for the decoder, with one caption in each row."""
    events, samples, longest = sampled.shape
    targets, owners = sampled.reshape(-1, longest), jnp.arange(events).repeat(samples)[:, None]
    positions = jnp.broadcast_to(jnp.arange(longest), targets.shape)
    tokens = jnp.roll(targets, 1, axis=1).at[:, 0].set(start)
    slots = jnp.where(positions < lengths.reshape(-1, 1), 0, -1)
    return Captions(owners, owners, tokens, targets, positions, slots, positions)
