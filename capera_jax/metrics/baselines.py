"""Measures how well a model can score from the training captions alone, without any video."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array

from capera_jax.errors import InputError
from capera_jax.text.cider import ORDERS
from capera_jax.text.ptb import tokenize


def blind_caption(training_captions: Iterable[Sequence[str]]) -> str:
    """Returns the training caption with the highest mean TF-IDF cosine to all the others.

    The captions come grouped by clip or event, since those are CIDEr's documents.
    """
    texts, text_numbers, events = _enumerate_members(training_captions)
    if not texts:
        raise InputError("There are no training captions to choose a blind baseline from.")
    event_count = events[-1] + 1
    uses = _counts(events, text_numbers, event_count)  # (events, texts)
    similarity = np.zeros(len(texts))
    for counts in _ngram_counts(texts):  # (texts, n-grams)
        frequencies = (uses @ counts > 0).sum(axis=0)
        weights = counts * np.log(event_count / frequencies.clip(min=1))
        norms = np.sqrt((weights**2).sum(axis=1))
        unit_vectors = csr_array(weights / np.where(norms, norms, 1)[:, None])
        # The cosines to all captions sum to one dot product with the sum of their unit vectors.
        similarity += unit_vectors @ (uses.sum(axis=0) @ unit_vectors)
    tied = np.flatnonzero(np.isclose(similarity, similarity.max(), rtol=1e-12, atol=0))
    return " ".join(min(texts[i] for i in tied).split())


def _ngram_counts(texts: Sequence[str]) -> Iterator[csr_array]:
    """Yields for each order a matrix of how often each text has each n-gram."""
    # The texts are laid end to end. Each word has a number, and the index of its text.
    known, words, text_of_word = _enumerate_members(
        " ".join(tokenize(text)).split() for text in texts
    )
    grams = words
    for last in range(ORDERS):  # This is the index of an n-gram's last word.
        if last:  # An n-gram is a shorter one and the next word. Number those pairs.
            pairs = grams[:-1] * len(known) + words[last:]
            _, grams = np.unique(pairs, return_inverse=True)
        in_one_text = text_of_word[: len(grams)] == text_of_word[last:]
        yield _counts(text_of_word[last:][in_one_text], grams[in_one_text], len(texts))


def _enumerate_members(groups: Iterable[Sequence[str]]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Returns the distinct members, and each member's index among them and its group."""
    known: dict[str, int] = {}
    pairs = (
        (known.setdefault(member, len(known)), group_number)
        for group_number, group in enumerate(groups)
        for member in group
    )
    numbers, group_numbers = np.fromiter(pairs, (np.int64, 2)).T
    return list(known), numbers, group_numbers


def _counts(rows: np.ndarray, columns: np.ndarray, height: int) -> csr_array:
    """Returns a sparse matrix of how often each (row, column) pair occurs."""
    return csr_array((np.ones(len(rows)), (rows, columns)), (height, columns.max(initial=0) + 1))


def seen_in_train(references: Iterable[str], training: Iterable[str]) -> float:
    """Returns the share of references that repeat a training caption's tokens."""
    wordings = [tuple(tokenize(text)) for text in references]
    unseen = set(wordings)
    unseen.difference_update(tuple(tokenize(text)) for text in training)
    return sum(wording not in unseen for wording in wordings) / max(len(wordings), 1)
