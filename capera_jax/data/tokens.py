"""A run's vocabulary and the tokens of its training captions, each made once for a data set."""

import hashlib
import logging
from typing import Any

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from capera_jax.data.datasets import Dataset, Split
from capera_jax.data.lazy import LazySequence
from capera_jax.data.packing import Tokens
from capera_jax.errors import first_few
from capera_jax.families.vocabularies import VocabularySpec
from capera_jax.storage import files
from capera_jax.text.vocabulary import WORDS, Vocabulary
from capera_jax.weights.tensors import TOKENIZER, locate

log = logging.getLogger(__name__)


def vocabulary_for(spec: VocabularySpec, dataset: Dataset) -> Vocabulary:
    """Returns the vocabulary for this data's training captions, from the cache if it is there."""
    source = spec.tokenizer != WORDS and files.file_digest(locate(spec.tokenizer, TOKENIZER))
    affects = source, spec.tokenizer, spec.min_word_count, spec.trim

    def make() -> dict[str, Any]:
        return spec.make(dataset.splits["train"].captions()).to_dict()

    return Vocabulary.from_dict(dataset.derived.value("vocabulary", make, *affects))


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
    table = _stored_table(dataset, vocabulary)
    tokens = TokenTable(table, limit)
    too_long = np.unique(table["example"].to_numpy()[tokens.lengths > limit])
    if len(too_long):
        log.warning(
            "Captions of %s are learnt only up to %d tokens. --config.decoder.max_tokens=%d "
            "would take them whole.",
            first_few(LazySequence(lambda i: train.examples[i].id, too_long)),
            limit,
            tokens.lengths.max(),
        )
    return tokens


def caption_lengths(dataset: Dataset, vocabulary: Vocabulary) -> Int[np.ndarray, " captions"]:
    """Returns the number of tokens in each training caption, with its end token."""
    return TokenTable(_stored_table(dataset, vocabulary), limit=0).lengths


def _stored_table(dataset: Dataset, vocabulary: Vocabulary) -> pa.Table:
    train = dataset.splits["train"]
    return dataset.derived.table("tokens", lambda: _table(train, vocabulary), vocabulary.digest)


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
