"""Measures a model's loss on the references of a split, from the contexts that it captions."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from capera_jax.annotations.records import Event
from capera_jax.data.packing import Tokens, count_targets, pack_captions
from capera_jax.data.tokens import vocabulary_key
from capera_jax.inference.predictor import Context, Predictor
from capera_jax.nn.variables import Variables
from capera_jax.parallel.batching import spread
from capera_jax.parallel.sharding import power_of_two, round_up
from capera_jax.storage.cache import Cache
from capera_jax.text.vocabulary import Vocabulary

REFERENCES = 5  # The loss covers this many references of an event, which bounds its cost.
SHORTEST_ROW = 16  # Each length of row is compiled, so the lengths are powers of two from here.
TOKENS_PER_SHARD = 2048  # This bounds the memory of the logits.
log = logging.getLogger(__name__)


def reference_tokens(
    vocabulary: Vocabulary, events: Sequence[Event], limit: int
) -> list[list[Tokens]]:
    """Returns the tokens of each event's first references, cut to `limit` as in training.

    A trimmed vocabulary has no id for a piece that training never saw, so that is left out.
    """
    references = [event.captions[:REFERENCES] for event in events]
    texts = (text for own in references for text in own)
    if vocabulary.trimmed:
        whole = Vocabulary(vocabulary.tokenizer, None, vocabulary.whole_words, vocabulary.symbols)
        ids = {piece: id for id, piece in enumerate(vocabulary.pieces)}
        encoded = whole.encode(texts).items()
        tokens = {text: [ids[p] for p in pieces if p in ids] for text, pieces in encoded}
    else:
        tokens = vocabulary.encode(texts)
    return [[tokens[text][: limit + 1] for text in own] for own in references]


def cached_tokens(
    cache: Cache, vocabulary: Vocabulary, events: Sequence[Event], limit: int
) -> list[list[Tokens]]:
    """Returns `reference_tokens`, which every validation of a run would otherwise compute again."""

    def make() -> list[list[Tokens]]:
        return reference_tokens(vocabulary, events, limit)

    captions = [event.captions for event in events]
    return cache.value("reference_tokens", make, vocabulary_key(vocabulary), limit, captions)


class LossMeter:
    """Sums the references' cross-entropy, without dropout, as the contexts pass to the search."""

    def __init__(
        self, predictor: Predictor, variables: Variables, references: Sequence[Sequence[Tokens]]
    ) -> None:
        """`references` holds the tokens of each event, in the order of the contexts."""
        self._predictor, self._variables, self._references = predictor, variables, references
        self._waiting: dict[int, list[tuple[Context, Sequence[Tokens]]]] = defaultdict(list)
        self._total = 0.0
        self.seconds = 0.0  # It is the time that the loss has added to the captioning.

    def watch(self, contexts: Iterable[Context]) -> Iterator[Context]:
        """Yields the contexts unchanged. Events with about as many tokens share a batch."""
        for context, captions in zip(contexts, self._references, strict=True):
            length = max(power_of_two(count_targets(captions)), SHORTEST_ROW)
            self._waiting[length].append((context, captions))
            if len(self._waiting[length]) == self._rows(len(context) + length):
                self._add_batch(length)
            yield context

    def mean(self) -> float | None:
        """Returns the loss for each token, in nats, or None if it could not be computed."""
        for length in list(self._waiting):
            self._add_batch(length)
        tokens = sum(map(count_targets, self._references))
        return self._total / tokens if math.isfinite(self._total) else None

    def _rows(self, positions: int) -> int:
        shards = self._predictor.shards
        most = min(self._predictor.batch_size, power_of_two(len(self._references)))
        return min(max(TOKENS_PER_SHARD // positions, 1) * shards, round_up(most, shards))

    def _add_batch(self, length: int) -> None:
        contexts, references = zip(*self._waiting.pop(length), strict=True)
        if not math.isfinite(self._total):
            return
        started, rows = time.monotonic(), self._rows(len(contexts[0]) + length)
        padded, places = spread(contexts, rows, self._predictor.shards)
        captions = pack_captions(references, places, (rows, 1, length))
        try:
            self._total -= float(self._predictor.logprobs(self._variables, padded, captions).sum())
        except Exception as error:  # A metric must not end a run, even for a lack of memory.
            log.warning("The loss is left out, since it could not be computed: %s", error)
            self._total = math.nan
        self.seconds += time.monotonic() - started
