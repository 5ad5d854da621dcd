"""Runs a model's compiled encoder and search on a mesh."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, Int

from capera_jax.decoding.consensus import Consensus
from capera_jax.decoding.search import Samples, Search, SearchResult, beam_search, sample
from capera_jax.models.caption_model import CaptionModel
from capera_jax.nn.variables import Variables
from capera_jax.parallel.batching import is_one_cpu, spread, window_sizes
from capera_jax.parallel.fsdp import gathered_on_read
from capera_jax.parallel.sharding import (
    batch_sharding,
    batch_shards,
    batches_of_one_size,
    put,
    replicated,
    round_up,
    shardings,
    to_host,
)
from capera_jax.text.vocabulary import Vocabulary

HostContexts = Float[np.ndarray, "events prefix width"]


class Hypothesis(NamedTuple):
    """Holds one caption that a search found."""

    text: str
    logprob: float  # This is the mean over its tokens.
    probability: float | None = None  # The answer to a yes-or-no question has that of yes.


class Predictor:
    """Turns inputs into contexts, and contexts into captions. Each call is given the variables."""

    def __init__(
        self,
        model: CaptionModel,
        vocabulary: Vocabulary,
        search: Search,
        mesh: Mesh,
        batch_size: int,
        consensus: Consensus | None,
    ) -> None:
        self.vocabulary, self.mesh, self.batch_size = vocabulary, mesh, batch_size
        self.shards = batch_shards(mesh)
        self._encode = jax.jit(
            partial(model.apply, method="encode"), out_shardings=batch_sharding(mesh)
        )
        self._search, self._consensus = search, consensus
        self._sample = jax.jit(partial(sample, model))
        self._beam_search = jax.jit(partial(beam_search, model))

    def with_vocabulary(self, vocabulary: Vocabulary) -> Self:
        """Returns a predictor for the replies to another prompt, which shares these programs."""
        other, search = copy.copy(self), self._search
        # A program is compiled for a number of stops. To stop at the end token changes nothing.
        filler = (search.end,) * (len(search.stops) - len(vocabulary.stops))
        other._search = replace(search, start=vocabulary.start, stops=vocabulary.stops + filler)
        other.vocabulary = vocabulary
        return other

    def encode(
        self, variables: Variables, inputs: Any, carry: Any = None
    ) -> tuple[HostContexts, Any]:
        """Returns the contexts of a batch, and the carry for the batch that follows it."""
        inputs, carry = put((inputs, carry), batch_sharding(self.mesh))
        contexts, carry = self._encode(self._boxed(variables), inputs, carry)
        return to_host(contexts), carry

    def describe(
        self,
        variables: Variables,
        contexts: Iterable[Float[np.ndarray, "prefix width"]],
        count: int = 1,
    ) -> Iterator[list[Hypothesis]]:
        """Yields up to `count` different captions for each context, with the best first."""
        variables, rows = self._boxed(variables), 0
        for batch, size in batches_of_one_size(contexts, self.batch_size, self.shards):
            rows = rows or self._rows_to_search(len(batch), size)  # The first batch sets it.
            padded, places = spread(batch, rows, self.shards)
            found = to_host(self._find(variables, put(padded, batch_sharding(self.mesh)), count))
            for row in places:
                yield self._ranked(found.tokens[row], found.logprob[row])[:count]

    def _rows_to_search(self, count: int, otherwise: int) -> int:
        """Pads a small batch to one of `caption`'s two sizes, so that no other is compiled."""
        if is_one_cpu(self.mesh):
            return otherwise
        most = round_up(self.batch_size, self.shards)
        sizes = (min(size, most) for size in window_sizes(self.shards))
        return next((size for size in sizes if size >= count), otherwise)

    def _find(
        self, variables: Variables, contexts: jax.Array, count: int
    ) -> SearchResult | Samples:
        search = put(jax.tree.map(np.int32, self._search), replicated(self.mesh))
        if search.samples:
            return self._sample(search, variables, contexts)
        first_words = len(self.vocabulary) - len(search.banned) - 1
        count = min(count, max(first_words, 1))
        wide_enough = replace(search, beam_size=max(search.beam_size, count), keep=count)
        return self._beam_search(wide_enough, variables, contexts)

    def _ranked(
        self, tokens: Int[np.ndarray, "captions length"], logprobs: Float[np.ndarray, " captions"]
    ) -> list[Hypothesis]:
        texts = [self.vocabulary.decode(ids) for ids in tokens.tolist()]
        consensus = self._consensus if self._search.samples else None
        order = consensus.rank(texts) if consensus else range(len(texts))
        distinct: dict[str, Hypothesis] = {}
        for place in order:
            distinct.setdefault(texts[place], Hypothesis(texts[place], float(logprobs[place])))
        return list(distinct.values())

    def _boxed(self, variables: Variables) -> Variables:
        """Makes each program gather the sharded weights that it reads, and no others."""
        if self.mesh.shape["fsdp"] == 1:
            return variables
        return gathered_on_read(variables, shardings(variables))
