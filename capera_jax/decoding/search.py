"""Beam search and sampling for any decoder, each one compiled loop. One beam is greedy."""

import math
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from capera_jax.models.caption_model import CaptionModel
from capera_jax.models.decoder import Contexts, SearchState
from capera_jax.nn.array_types import Array, Bool, Float, Int, PRNGKeyArray
from capera_jax.nn.layers import NEVER
from capera_jax.nn.linear import cast_weights


@dataclass(frozen=True)
class Search:
    """Holds a search's settings. As a pytree, its leaves are the tokens that a prompt decides."""

    start: int  # A column of tokens gives each event its own.
    end: int
    beam_size: int = 1
    max_length: int = 40  # This counts tokens, including the end token.
    length_penalty: float = 0.0  # Captions compete on log-probability / length ** this.
    banned: tuple[int, ...] = ()
    avoided: tuple[int, ...] = ()  # These are banned too, but only after some prompts.
    stops: tuple[int, ...] = ()  # These end a caption too.
    keep: int = 1  # The beam search returns this many captions, at most `beam_size`.
    samples: int = 0  # This and the temperature are for `sample`.
    temperature: float = 1.0

    def ends(self, tokens: Int[Array, "*batch"]) -> Bool[Array, "*batch"]:
        """Returns whether each token ends a caption."""
        return jnp.isin(tokens, jnp.array([self.end, *self.stops]))

    def allowed(
        self, logits: Float[Array, "*batch vocab"], position: Int[Array, ""]
    ) -> Float[Array, "*batch vocab"]:
        """Returns the logits with the banned tokens ruled out, and also an empty caption."""
        piece = np.arange(logits.shape[-1])
        ends_at_once = (position == 0) & self.ends(jnp.asarray(piece))
        is_avoided = jnp.isin(piece, jnp.array(self.avoided, int))
        return jnp.where(np.isin(piece, self.banned) | is_avoided | ends_at_once, NEVER, logits)


_LEAVES = ["start", "stops", "avoided"]
jax.tree_util.register_dataclass(
    Search, _LEAVES, [field.name for field in fields(Search) if field.name not in _LEAVES]
)


class SearchResult(NamedTuple):
    """Holds each event's best finished captions, with the best first."""

    tokens: Int[Array, "events keep max_length"]  # They are padded with the end token.
    logprob: Float[Array, "events keep"]  # This is the mean over a caption's tokens.
    score: Float[Array, "events keep"]


class Beams(NamedTuple):
    """Holds the state of the beam search's loop."""

    position: Int[Array, ""]
    last: Int[Array, "events beams"]
    tokens: Int[Array, "events beams max_length"]
    logprob: Float[Array, "events beams"]  # This is the sum so far, or NEVER for an ended beam.
    state: SearchState
    found: SearchResult


def pick(tree: Any, index: Int[Array, "events ..."]) -> Any:
    """Selects entries along the second axis of each array, with an index for each event."""
    return jax.tree.map(lambda array: jax.vmap(lambda row, i: row[i])(array, index), tree)


def top_words(
    logits: Float[Array, "*batch vocab"], count: int
) -> tuple[Float[Array, "*batch count"], Int[Array, "*batch count"]]:
    """Returns `top_k`, but searches only the blocks with the highest maxima, which is faster."""
    size = math.gcd(logits.shape[-1], 128)
    blocks = logits.reshape(*logits.shape[:-1], -1, size)
    _, best = jax.lax.top_k(blocks.max(axis=-1), min(count, blocks.shape[-2]))
    kept = jnp.take_along_axis(blocks, best[..., None], axis=-2)
    top, places = jax.lax.top_k(kept.reshape(*logits.shape[:-1], -1), count)
    return top, jnp.take_along_axis(best, places // size, axis=-1) * size + places % size


def _prepared(model: Any, variables: Any) -> Any:
    """Gathers sharded weights and casts them once, so that the loop does neither at each word."""
    variables = nn.unbox(variables)
    decoder = model.decoder if isinstance(model, CaptionModel) else model
    # Only a decoder can say, as a pattern, which parameters it reads in `dtype` alone.
    matrices = getattr(decoder, "cast_before_search", None)
    return cast_weights(variables, matrices, decoder.dtype) if matrices else variables


def beam_search(model: Any, search: Search, variables: Any, contexts: Contexts) -> SearchResult:
    """Returns each event's best captions, and stops as soon as no live beam could beat them."""
    events, size, longest = len(contexts), search.beam_size, search.max_length
    count = search.keep
    variables = _prepared(model, variables)

    def can_improve(beams: Beams) -> Array:
        # A sum of log-probabilities only falls, and the longest caption is penalised least.
        best_possible = beams.logprob.max(axis=1) / longest**search.length_penalty
        return (beams.position < longest) & (best_possible > beams.found.score[:, -1]).any()

    def extend(beams: Beams) -> Beams:
        logits, (shared, by_beam) = model.apply(
            variables, beams.state, beams.last, beams.position, method="step"
        )
        top, words = top_words(search.allowed(logits, beams.position), size)
        totals = top + (beams.logprob - jax.nn.logsumexp(logits, axis=-1))[..., None]
        logprob, chosen = jax.lax.top_k(totals.reshape(events, -1), size)
        last, parents = pick(words.reshape(events, -1), chosen), chosen // size
        tokens = pick(beams.tokens, parents).at[:, :, beams.position].set(last)

        length = beams.position + 1
        ended = search.ends(last) | (length == longest)
        scores = jnp.where(ended, logprob / length**search.length_penalty, -jnp.inf)
        new = SearchResult(tokens, logprob / length, scores)
        rivals = jax.tree.map(lambda *both: jnp.concatenate(both, axis=1), beams.found, new)
        found = pick(rivals, jax.lax.top_k(rivals.score, count)[1])
        state = SearchState(shared, pick(by_beam, parents))
        return Beams(length, last, tokens, jnp.where(ended, NEVER, logprob), state, found)

    tokens = jnp.full((events, size, longest), search.end)
    first = Beams(
        position=jnp.int32(0),
        last=jnp.full((events, size), search.start),
        tokens=tokens,
        logprob=jnp.full((events, size), NEVER).at[:, 0].set(0),  # All beams begin as one.
        state=SearchState(*model.apply(variables, contexts, size, longest, method="start")),
        found=SearchResult(
            tokens[:, :count], jnp.zeros((events, count)), jnp.full((events, count), -jnp.inf)
        ),
    )
    return jax.lax.while_loop(can_improve, extend, first).found


def first_logprobs(
    model: Any,
    start: Int[Array, "events 1"],
    variables: Any,
    contexts: Contexts,
    tokens: Int[Array, " choices"],
) -> Float[Array, "events choices"]:
    """Returns the log-probability that each event's caption begins with each of the tokens."""
    variables = _prepared(model, variables)
    state = model.apply(variables, contexts, 1, 1, method="start")
    logits, _ = model.apply(variables, state, start, jnp.int32(0), method="step")
    return jax.nn.log_softmax(logits[:, 0])[:, tokens]


class Samples(NamedTuple):
    """Holds the captions that were drawn for each event."""

    tokens: Int[Array, "events samples max_length"]  # They are padded with the end token.
    logprob: Float[Array, "events samples"]  # This is the mean over a caption's tokens.
    length: Int[Array, "events samples"]


class SamplingState(NamedTuple):
    """Holds the state of the sampling loop."""

    position: Int[Array, ""]
    last: Int[Array, "events samples"]
    tokens: Int[Array, "events samples max_length"]
    logprob: Float[Array, "events samples"]  # This is the sum so far.
    length: Int[Array, "events samples"]
    state: SearchState


def sample(
    model: Any, search: Search, variables: Any, contexts: Contexts, keys: PRNGKeyArray | None = None
) -> Samples:
    """Draws random captions. Each event has a key, or all share one, so batching has no effect."""
    keys = jax.random.key(0)[None] if keys is None else keys
    shape, longest = (len(contexts), search.samples), search.max_length
    variables = _prepared(model, variables)

    def live(sampling: SamplingState) -> Array:
        return (sampling.position == 0) | ~search.ends(sampling.last)

    def unfinished(sampling: SamplingState) -> Array:
        return (sampling.position < longest) & live(sampling).any()

    def extend(old: SamplingState) -> SamplingState:
        position = old.position
        logits, state = model.apply(variables, old.state, old.last, position, method="step")
        noise = jax.vmap(
            lambda key: jax.random.gumbel(jax.random.fold_in(key, position), logits.shape[1:])
        )(keys)
        drawn = (search.allowed(logits, position) / search.temperature + noise).argmax(axis=-1)
        logprob = jnp.take_along_axis(jax.nn.log_softmax(logits), drawn[..., None], -1)[..., 0]
        last = jnp.where(live(old), drawn, search.end)
        return SamplingState(
            position=position + 1,
            last=last,
            tokens=old.tokens.at[:, :, position].set(last),
            logprob=old.logprob + live(old) * logprob,
            length=old.length + live(old),
            state=state,
        )

    first = SamplingState(
        position=jnp.int32(0),
        last=jnp.full(shape, search.start),
        tokens=jnp.full((*shape, longest), search.end),
        logprob=jnp.zeros(shape),
        length=jnp.zeros(shape, int),
        state=model.apply(variables, contexts, search.samples, longest, method="start"),
    )
    done = jax.lax.while_loop(unfinished, extend, first)
    return Samples(done.tokens, done.logprob / done.length, done.length)
