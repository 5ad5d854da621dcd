"""The blind baseline: one caption for every video, which scores without seeing any."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array

from capera_jax.errors import InputError
from capera_jax.text.cider import ORDERS
from capera_jax.text.ptb import tokenize


def blind_caption(training_captions: Iterable[Sequence[str]]) -> str:
    """The training caption with the highest mean TF-IDF n-gram cosine to all training captions.

    Captions come grouped by clip or event, which are CIDEr's documents.
    """
    texts, text_numbers, events = _numbered(training_captions)
    if not texts:
        raise InputError("There are no training captions to choose a blind baseline from.")
    event_count = events[-1] + 1
    uses = _counts(events, text_numbers, event_count)  # (events, texts)
    closeness = np.zeros(len(texts))
    for counts in _ngram_counts(texts):  # (texts, n-grams)
        frequencies = (uses @ counts > 0).sum(axis=0)
        weights = counts * np.log(event_count / frequencies.clip(min=1))
        norms = np.sqrt((weights**2).sum(axis=1))
        directions = csr_array(weights / np.where(norms, norms, 1)[:, None])
        # The cosines to all captions sum to one dot product with the sum of their directions.
        closeness += directions @ (uses.sum(axis=0) @ directions)
    tied = np.flatnonzero(np.isclose(closeness, closeness.max(), rtol=1e-12, atol=0))
    return " ".join(min(texts[i] for i in tied).split())


def _ngram_counts(texts: Sequence[str]) -> Iterator[csr_array]:
    """For each order, how often each text has each n-gram."""
    # All texts end to end: each word's number, and the text that it is in.
    known, words, owners = _numbered(" ".join(tokenize(text)).split() for text in texts)
    grams = words
    for last in range(ORDERS):  # The place of an n-gram's last word.
        if last:  # An n-gram is a shorter one and the next word. Number those pairs.
            pairs = grams[:-1] * len(known) + words[last:]
            _, grams = np.unique(pairs, return_inverse=True)
        in_one_text = owners[: len(grams)] == owners[last:]
        yield _counts(owners[last:][in_one_text], grams[in_one_text], len(texts))


def _numbered(groups: Iterable[Sequence[str]]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The distinct members of the groups, then each member's number among them, and its group."""
    known: dict[str, int] = {}
    pairs = (
        (known.setdefault(member, len(known)), place)
        for place, group in enumerate(groups)
        for member in group
    )
    numbers, places = np.fromiter(pairs, (np.int64, 2)).T
    return list(known), numbers, places


def _counts(rows: np.ndarray, columns: np.ndarray, height: int) -> csr_array:
    """How often each pair of a row and a column occurs."""
    return csr_array((np.ones(len(rows)), (rows, columns)), (height, columns.max(initial=0) + 1))


def seen_in_train(references: Iterable[str], training: Iterable[str]) -> float:
    """The share of the references that are a training caption, but for case and punctuation."""
    wordings = [tuple(tokenize(text)) for text in references]
    unseen = set(wordings)
    unseen.difference_update(tuple(tokenize(text)) for text in training)
    return sum(wording not in unseen for wording in wordings) / max(len(wordings), 1)
