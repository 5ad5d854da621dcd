"""Runs a model's compiled encoder and search on a mesh."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from capera_jax.decoding.consensus import Consensus
from capera_jax.decoding.search import (
    Samples,
    Search,
    SearchResult,
    beam_search,
    first_logprobs,
    sample,
)
from capera_jax.models.caption_model import CaptionModel
from capera_jax.models.decoder import Captions
from capera_jax.models.replies import Prompt, stacked
from capera_jax.nn.variables import PROMPT, Variables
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

Context = Float[np.ndarray, "prefix width"]
HostContexts = Float[np.ndarray, "events prefix width"]
# With nothing to generate, one CPU gains little from a batch, and each shape is slow to load.
# So it takes this many prompts at a time, and the rest singly.
PREFILL_ROWS = 8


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
        self._logprobs = jax.jit(partial(model.apply, method="logprobs"))
        self._search, self._consensus = search, consensus
        self._sample = jax.jit(partial(sample, model))
        self._beam_search = jax.jit(partial(beam_search, model))
        self._first_logprobs = jax.jit(partial(first_logprobs, model))
        self._room: dict[tuple[int, ...], int] = {}  # The longest prompt yet, by contexts' shape.

    def encode(
        self, variables: Variables, inputs: Any, carry: Any = None
    ) -> tuple[HostContexts, Any]:
        """Returns the contexts of a batch, and the carry for the batch that follows it."""
        inputs, carry = put((inputs, carry), batch_sharding(self.mesh))
        contexts, carry = self._encode(self._boxed(variables), inputs, carry)
        return to_host(contexts), carry

    def logprobs(
        self, variables: Variables, contexts: HostContexts, captions: Captions
    ) -> Float[np.ndarray, "rows length"]:
        """Returns the log-probability of each token of these captions, or 0 on padding."""
        batch = put((contexts, captions), batch_sharding(self.mesh))
        return to_host(self._logprobs(self._boxed(variables), *batch)).astype(np.float64)

    def describe(
        self,
        variables: Variables,
        contexts: Iterable[Context],
        count: int = 1,
        prompts: Sequence[Prompt] = (),
        decode: Callable[[list[int]], str] | None = None,
    ) -> Iterator[list[Hypothesis]]:
        """Yields up to `count` different captions for each context, with the best first.

        A video-language model may be given a prompt for each context in place of its config's,
        all for the same question, with the function that turns a reply's tokens into text.
        """
        batches = self._batches(variables, contexts, prompts, self.batch_size)
        for search, own, batch, places in batches:
            found = to_host(self._find(search, own, batch, count))
            for row in places:
                texts = list(map(decode or self.vocabulary.decode, found.tokens[row].tolist()))
                yield self._ranked(texts, found.logprob[row])[:count]

    def first_logprobs(
        self,
        variables: Variables,
        contexts: Sequence[Context],
        prompts: Sequence[Prompt],
        tokens: Sequence[int],
    ) -> Float[np.ndarray, "events tokens"]:
        """Returns the log-probability that each prompt's reply goes on with each of the tokens."""
        wanted = put(np.array(tokens, np.int32), replicated(self.mesh))
        groups = [(slice(None), self.batch_size)]
        if is_one_cpu(self.mesh):
            whole = len(contexts) - len(contexts) % PREFILL_ROWS
            groups = [(slice(whole), PREFILL_ROWS), (slice(whole, None), 1)]
        parts = [
            to_host(self._first_logprobs(search.start, own, batch, wanted))[places]
            for rows, most in groups
            for search, own, batch, places in self._batches(
                variables, contexts[rows], prompts[rows], most
            )
        ]
        return np.concatenate(parts)

    def _batches(
        self,
        variables: Variables,
        contexts: Iterable[Context],
        prompts: Sequence[Prompt],
        most: int,
    ) -> Iterator[tuple[Search, Variables, jax.Array, list[int]]]:
        """Yields padded batches on the devices, each with the places of its real rows."""
        variables, rows, waiting = self._boxed(variables), 0, iter(prompts)
        everywhere, by_row = replicated(self.mesh), batch_sharding(self.mesh)
        for batch, size in batches_of_one_size(contexts, most, self.shards):
            rows = rows or self._rows_to_search(len(batch), size)  # The first batch sets it.
            padded, places = spread(batch, rows, self.shards)
            search: Any = self._search
            if own := list(itertools.islice(waiting, len(batch))):
                own = [own[row] for row in spread(np.arange(len(own)), rows, self.shards).rows]
                # A shorter prompt is padded to fit the program that is compiled already.
                head, rest = stacked(own, self._room.get(padded.shape[1:], 0)).values()
                self._room[padded.shape[1:]] = rest.shape[1]
                arrays = {"head": put(head, everywhere), "rest": put(rest, by_row)}
                variables = variables | {PROMPT: {"decoder": arrays}}
                starts = np.array([[prompt.start] for prompt in own])
                search = replace(search, start=starts, stops=own[0].stops, avoided=own[0].avoided)
            search = put(jax.tree.map(np.int32, search), everywhere)
            yield search, variables, put(padded, by_row), places

    def _rows_to_search(self, count: int, otherwise: int) -> int:
        """Pads a small batch to one of `caption`'s two sizes, so that no other is compiled."""
        if is_one_cpu(self.mesh):
            return otherwise
        most = round_up(self.batch_size, self.shards)
        sizes = (min(size, most) for size in window_sizes(self.shards))
        return next((size for size in sizes if size >= count), otherwise)

    def _find(
        self, search: Search, variables: Variables, contexts: jax.Array, count: int
    ) -> SearchResult | Samples:
        if search.samples:
            return self._sample(search, variables, contexts)
        first_words = len(self.vocabulary) - len(search.banned) - 1
        count = min(count, max(first_words, 1))
        wide_enough = replace(search, beam_size=max(search.beam_size, count), keep=count)
        return self._beam_search(wide_enough, variables, contexts)

    def _ranked(
        self, texts: list[str], logprobs: Float[np.ndarray, " captions"]
    ) -> list[Hypothesis]:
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
