"""CIDEr-D, which scores captions, rewards them in training and ranks them in consensus decoding."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from capera_jax.text.ptb import tokenize

ORDERS = 4  # N-grams have one to four words.
CIDER_SIGMA = 6.0

Words = Callable[[str], Sequence[str]]  # A tokenizer.


class Sentence:
    """A caption's tokens and n-gram counts, which are computed once for all metrics."""

    __slots__ = ("length", "ngrams", "text", "tokens")

    def __init__(self, caption: str, split: Words = tokenize) -> None:
        self.tokens = split(caption)
        self.text = " ".join(self.tokens)
        words = self.text.split()  # A token such as "3 1/2" is two words, except to ROUGE-L.
        self.length = len(words)
        self.ngrams = [Counter(words)]
        grams = words
        for skip in range(1, ORDERS):
            grams = [f"{gram} {word}" for gram, word in zip(grams, words[skip:], strict=False)]
            self.ngrams.append(Counter(grams))


def document_frequencies(documents: Iterable[Sequence[Sentence]]) -> dict[str, int]:
    """Counts the documents that have each n-gram. A count of 1 weighs as 0 and is left out."""
    frequencies: Counter[str] = Counter()
    for document in documents:
        tables = (counts for sentence in document for counts in sentence.ngrams)
        frequencies.update(set().union(*tables))
    return {gram: count for gram, count in frequencies.items() if count > 1}


class Cider:
    """CIDEr-D (Vedantam et al. 2015) under the document frequencies of one corpus.

    A document is all the captions of one clip or event. Published scores take the frequencies from
    the references being scored; a reward or a reranker takes them from the training set.
    """

    def __init__(self, documents: int, frequencies: Mapping[str, int]) -> None:
        self._max_idf = math.log(documents)
        self._idf = {gram: self._max_idf - math.log(n) for gram, n in frequencies.items()}

    @classmethod
    def of(cls, documents: Sequence[Sequence[Sentence]]) -> Self:
        """Returns a scorer that uses the document frequencies of these documents."""
        return cls(len(documents), document_frequencies(documents))

    def score(self, candidate: Sentence, references: Sequence[Sentence]) -> float:
        """Returns one sample's score, from 0 to 10. A corpus scores the mean of its samples."""
        idf, max_idf = self._idf.get, self._max_idf
        norms = [self._norm(counts) for counts in candidate.ngrams]
        total = 0.0
        for reference in references:
            cosines = 0.0
            for own, other, norm in zip(candidate.ngrams, reference.ngrams, norms, strict=True):
                shared = own.keys() & other.keys()
                if not shared:
                    break  # Longer n-grams cannot be shared either.
                # fsum does not depend on the set's order, which differs between processes.
                overlap = math.fsum(
                    [min(own[g], other[g]) * other[g] * idf(g, max_idf) ** 2 for g in shared]
                )
                if overlap:
                    cosines += overlap / (norm * self._norm(other))
            gap = max(candidate.length, 1) - max(reference.length, 1)  # It counts bigrams.
            total += cosines * math.exp(-(gap**2) / (2 * CIDER_SIGMA**2))
        return 10 * total / (ORDERS * len(references))

    def agreement(self, sentences: Sequence[Sentence]) -> Float[np.ndarray, "count count"]:
        """Returns the `score` of each sentence (row) against each one as reference (column)."""
        # The lesser of two counts is the number of levels that both reach.
        columns: dict[tuple[str, int], int] = {}
        entries = []
        for row, sentence in enumerate(sentences):
            for counts in sentence.ngrams:
                norm = self._norm(counts)
                for gram, count in counts.items():
                    if not (idf := self._idf.get(gram, self._max_idf)):
                        continue
                    for level in range(count):
                        column = columns.setdefault((gram, level), len(columns))
                        entries.append((row, column, idf / norm, count))
        rows, column_numbers, weights, repeats = np.reshape(entries, (-1, 4)).T
        where = rows.astype(int), column_numbers.astype(int)
        shape = len(sentences), len(columns)
        candidates = csr_array((weights, where), shape)
        references = csr_array((weights * repeats, where), shape)
        cosines = (candidates @ references.T).toarray()
        lengths = np.array([max(sentence.length, 1) for sentence in sentences])
        gaps = lengths[:, None] - lengths
        return 10 / ORDERS * cosines * np.exp(-(gaps**2) / (2 * CIDER_SIGMA**2))

    def _norm(self, counts: Counter[str]) -> float:
        idf, max_idf = self._idf.get, self._max_idf
        return math.hypot(*[count * idf(gram, max_idf) for gram, count in counts.items()])
