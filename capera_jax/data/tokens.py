"""A run's vocabulary and the tokens of its training captions, each made once for a data set."""

import hashlib
import itertools
import logging
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from capera_jax import files
from capera_jax.data.datasets import Dataset, Split
from capera_jax.data.lazy import Lazy
from capera_jax.data.packing import Tokens
from capera_jax.errors import some
from capera_jax.text.vocabulary import WORDS, Vocabulary, read_vocabulary, word_vocabulary
from capera_jax.weights.tensors import TOKENIZER, locate

SAMPLED_CAPTIONS = 200
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class VocabularySpec:
    tokenizer: str  # A hub id, a path or "words".
    min_word_count: int = 1
    trim: bool = False

    def make(self, training_captions: Iterable[str]) -> Vocabulary:
        if self.tokenizer == WORDS:
            return word_vocabulary(training_captions, self.min_word_count)
        whole = read_vocabulary(locate(self.tokenizer, TOKENIZER))
        return whole.trim(training_captions) if self.trim else whole

    def of(self, dataset: Dataset) -> Vocabulary:
        source = self.tokenizer != WORDS and files.file_digest(locate(self.tokenizer, TOKENIZER))
        affects = source, self.min_word_count, self.trim
        captions = dataset.splits["train"].captions()
        stored = dataset.derived.value(
            "vocabulary", lambda: self.make(captions).to_dict(), *affects
        )
        vocabulary = Vocabulary.from_dict(stored)
        if source:
            self._warn_if_unfit(vocabulary, dataset.splits["train"])
        return vocabulary

    def _warn_if_unfit(self, vocabulary: Vocabulary, train: Split) -> None:
        """BERT's English tokenizer, the default, drops accents, vowel signs and whole scripts."""
        sample = vocabulary.encode(itertools.islice(train.captions(), SAMPLED_CAPTIONS))
        spelled = {caption: vocabulary.decode(ids) for caption, ids in sample.items()}
        changed = [pair for pair in spelled.items() if _letters(pair[0]) != _letters(pair[1])]
        if len(changed) > len(sample) / 4:
            log.warning(
                "The tokenizer %s cannot spell these captions: %r becomes %r. Use one for their "
                "language, or --config.decoder.tokenizer=words.",
                self.tokenizer,
                *changed[0],
            )


def _letters(text: str) -> list[str]:
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    return [letter for letter in decomposed if unicodedata.category(letter)[0] in "LM"]


class TokenTable:
    """Each training caption's tokens, at most `limit` after the start token."""

    def __init__(self, table: pa.Table, limit: int) -> None:
        lists = table["ids"].combine_chunks()
        self._keys, self._limit = table["key"].to_numpy(), limit
        self._ids, self._starts = lists.values.to_numpy(), lists.offsets.to_numpy()

    def __getitem__(self, caption: str) -> Tokens:
        row = self._keys.searchsorted(_key(caption))
        return self._ids[self._starts[row] : self._starts[row + 1]][: self._limit + 1].tolist()

    @property
    def lengths(self) -> np.ndarray:
        """Of the whole captions."""
        return np.diff(self._starts) - 1


def tokenize(dataset: Dataset, vocabulary: Vocabulary, limit: int) -> TokenTable:
    train = dataset.splits["train"]
    table = dataset.derived.table("tokens", lambda: _table(train, vocabulary), vocabulary.digest)
    tokens = TokenTable(table, limit)
    too_long = np.unique(table["example"].to_numpy()[tokens.lengths > limit])
    if len(too_long):
        log.warning(
            "Captions of %s are learnt only up to %d tokens. --config.decoder.max_tokens=%d "
            "would take them whole.",
            some(Lazy(lambda i: train.examples[i].id, too_long)),
            limit,
            tokens.lengths.max(),
        )
    return tokens


def _table(split: Split, vocabulary: Vocabulary) -> pa.Table:
    columns = {
        "key": np.fromiter(map(_key, split.captions()), np.uint64),
        "ids": pa.array(vocabulary.stream(split.captions()), pa.large_list(pa.int32())),
        "example": np.arange(len(split), dtype=np.int32).repeat(split.caption_counts),
    }
    return pa.table(columns).sort_by("key")


def _key(caption: str) -> np.uint64:
    digest = hashlib.blake2b(caption.encode(errors="surrogatepass"), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest))
