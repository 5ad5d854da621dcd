"""A run's vocabulary and the tokens of its training captions, each made once for a data set."""

import array
import hashlib
import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Int, UInt64

from capera_jax.data.datasets import Dataset
from capera_jax.data.lazy import LazySequence
from capera_jax.data.packing import Tokens
from capera_jax.errors import first_few
from capera_jax.families.vocabularies import VocabularySpec
from capera_jax.storage import files
from capera_jax.storage.cache import NamedArrays
from capera_jax.storage.code_version import code_version
from capera_jax.text.vocabulary import WORDS, Vocabulary
from capera_jax.weights.tensors import TOKENIZER, locate

KEPT_CAPTIONS = 2**16  # The tokens of this many are kept as lists, since a look-up is slow.
log = logging.getLogger(__name__)


def vocabulary_for(spec: VocabularySpec, dataset: Dataset) -> Vocabulary:
    """Returns the vocabulary for this data's training captions, from the cache if it is there."""
    source = spec.tokenizer != WORDS and files.file_digest(locate(spec.tokenizer, TOKENIZER))

    def make() -> dict[str, Any]:
        return spec.make(dataset.splits["train"].captions()).to_dict()

    return Vocabulary.from_dict(dataset.cache.value("vocabulary", make, source, spec))


@dataclass(frozen=True)
class TokenTable:
    """Gives a training caption's tokens, with at most `limit` after the start token."""

    ids: Int[np.ndarray, " tokens"]  # The tokens of all captions, end to end.
    hashes: UInt64[np.ndarray, " captions"]  # They are sorted, and the next three follow them.
    starts: Int[np.ndarray, " captions"]
    lengths: Int[np.ndarray, " captions"]  # These count the end token, but not the start token.
    examples: Int[np.ndarray, " captions"]
    limit: int = 0
    _kept: dict[str, Tokens] = field(default_factory=dict, init=False, repr=False)

    def __getitem__(self, caption: str) -> Tokens:
        if kept := self._kept.get(caption):
            return kept
        row = self.hashes.searchsorted(_hash(caption))
        start = self.starts[row]
        tokens = self.ids[start : start + min(self.lengths[row], self.limit) + 1].tolist()
        if len(self._kept) < KEPT_CAPTIONS:
            self._kept[caption] = tokens
        return tokens


def tokenize(dataset: Dataset, vocabulary: Vocabulary, limit: int) -> TokenTable:
    """Returns the tokens of the training captions, and warns of those that `limit` cuts."""
    tokens = TokenTable(**_columns(dataset, vocabulary), limit=limit)
    too_long = np.unique(tokens.examples[tokens.lengths > limit])
    if len(too_long):
        log.warning(
            "Captions of %s are learnt only up to %d tokens. --config.decoder.max_tokens=%d "
            "would take them whole.",
            first_few(LazySequence(lambda i: dataset.splits["train"].examples[i].id, too_long)),
            limit,
            tokens.lengths.max(),
        )
    return tokens


def caption_lengths(dataset: Dataset, vocabulary: Vocabulary) -> Int[np.ndarray, " captions"]:
    """Returns the number of tokens in each training caption, with its end token."""
    return _columns(dataset, vocabulary)["lengths"]


def _columns(dataset: Dataset, vocabulary: Vocabulary) -> NamedArrays:
    def make() -> NamedArrays:
        train = dataset.splits["train"]
        ids, bounds = array.array("i"), array.array("q", [0])  # Lists would take far more memory.
        for tokens in vocabulary.stream(train.captions()):
            ids.extend(tokens)
            bounds.append(len(ids))
        hashes = np.fromiter(map(_hash, train.captions()), np.uint64)
        order = np.argsort(hashes, kind="stable")
        return {
            "ids": np.asarray(ids),
            "hashes": hashes[order],
            "starts": np.asarray(bounds)[order],
            "lengths": np.diff(bounds).astype(np.int32)[order] - 1,
            "examples": np.arange(len(train), dtype=np.int32).repeat(train.caption_counts)[order],
        }

    return dataset.cache.arrays("tokens", make, vocabulary_key(vocabulary))


def vocabulary_key(vocabulary: Vocabulary) -> tuple[str, str]:
    """Returns all that decides a caption's tokens, with the code of the vocabulary's own class."""
    return vocabulary.digest, code_version(type(vocabulary))


def _hash(caption: str) -> np.uint64:
    digest = hashlib.blake2b(caption.encode(errors="surrogatepass"), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest))
