"""A run's vocabulary and the tokens of its training captions, each made once for a data set."""

import hashlib
import logging

import numpy as np
import pyarrow as pa
from ml_collections import ConfigDict

from capera_jax import build, files
from capera_jax.data.datasets import Dataset, Split
from capera_jax.data.lazy import Lazy
from capera_jax.data.packing import Tokens
from capera_jax.errors import InputError, some
from capera_jax.text.vocabulary import WORDS, Vocabulary
from capera_jax.weights.tensors import TOKENIZER, locate

log = logging.getLogger(__name__)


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


def tokenize(
    config: ConfigDict, dataset: Dataset, stored: Vocabulary | None
) -> tuple[Vocabulary, TokenTable]:
    train, limit = dataset.splits["train"], config.decoder.max_tokens
    if not train.caption_counts.any():
        raise InputError(f"{config.data.source} has no training examples. Mark some as `train`.")
    vocabulary = stored or _vocabulary(config, dataset)
    table = dataset.derived.table("tokens", lambda: _table(train, vocabulary), vocabulary.digest)
    tokens = TokenTable(table, limit)
    if len(long := np.unique(table["example"].to_numpy()[tokens.lengths > limit])):
        log.warning(
            "Captions of %s are learnt only up to %d tokens. --config.decoder.max_tokens=%d "
            "would take them whole.",
            *(some(Lazy(lambda i: train.examples[i].id, long)), limit, tokens.lengths.max()),
        )
    return vocabulary, tokens


def _vocabulary(config: ConfigDict, dataset: Dataset) -> Vocabulary:
    decoder = config.decoder
    source = decoder.tokenizer != WORDS and files.file_digest(locate(decoder.tokenizer, TOKENIZER))
    stored = dataset.derived.value(
        "vocabulary",
        lambda: build.vocabulary(config, dataset.splits["train"].captions()).to_dict(),
        *(source, decoder.min_word_count, decoder.trim_vocabulary),
    )
    return Vocabulary.from_dict(stored)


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
