"""A model's compiled encoder and search, on a mesh."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from capera_jax.data.packing import power_of_two, round_up
from capera_jax.decoding.consensus import Consensus
from capera_jax.decoding.search import Search, beam_search, sample
from capera_jax.models.array_types import Variables
from capera_jax.models.caption_model import CaptionModel
from capera_jax.sharding import (
    batch_shards,
    by_rows,
    gather,
    pad_rows,
    put,
    shardings,
    to_host,
)
from capera_jax.text.vocabulary import Vocabulary

HostContexts = Float[np.ndarray, "events prefix width"]


class Predictor:
    def __init__(
        self,
        model: CaptionModel,
        vocabulary: Vocabulary,
        search: Search,
        mesh: Mesh,
        batch_size: int,
        consensus: Consensus,
    ) -> None:
        self.vocabulary, self.mesh, self.batch_size = vocabulary, mesh, batch_size
        self.shards = batch_shards(mesh)
        self._encode = jax.jit(partial(model.apply, method="encode"), out_shardings=by_rows(mesh))
        self._consensus = consensus if search.samples else None
        self._search = jax.jit(partial(sample if search.samples else beam_search, model, search))

    def encode(
        self, variables: Variables, inputs: Any, carry: Any = None
    ) -> tuple[HostContexts, Any]:
        inputs, carry = put((inputs, carry), by_rows(self.mesh))
        contexts, carry = self._encode(self._whole(variables), inputs, carry)
        return to_host(contexts), carry

    def describe(
        self, variables: Variables, contexts: Iterable[Float[np.ndarray, "prefix width"]]
    ) -> Iterator[tuple[str, float]]:
        """Each context's caption, and the mean log-probability of its tokens."""
        stream, variables = iter(contexts), self._whole(variables)
        first = list(itertools.islice(stream, self.batch_size))
        size = round_up(min(self.batch_size, power_of_two(len(first))), self.shards)
        stream = itertools.chain(first, stream)
        while batch := list(itertools.islice(stream, size)):
            padded = put(pad_rows(np.stack(batch), size), by_rows(self.mesh))
            found, logprobs = to_host(self._search(variables, padded)[:2])
            for tokens, logprob in zip(found[: len(batch)], logprobs, strict=False):
                if self._consensus:
                    best = self._consensus([self.vocabulary.decode(ids) for ids in tokens.tolist()])
                    tokens, logprob = tokens[best], logprob[best]
                yield self.vocabulary.decode(tokens), float(logprob)

    def _whole(self, variables: Variables) -> Variables:
        sharded = self.mesh.shape["fsdp"] > 1
        return gather(variables, shardings(variables)) if sharded else variables
