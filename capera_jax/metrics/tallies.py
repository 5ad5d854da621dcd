"""Each caption's part in the corpus metrics, so that any choice of captions can be scored.

Every metric is a function of sums over the captions. CIDEr-D keeps the whole split's frequencies.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from capera_jax.metrics.corpus import parser
from capera_jax.metrics.meteor import meteor_counts, meteor_of, one_process
from capera_jax.metrics.overlap import Sample, bleu_counts, bleu_of, rouge_l
from capera_jax.metrics.pairing import Prediction
from capera_jax.text.cider import ORDERS, Cider, Words
from capera_jax.text.ptb import tokenize

Tallies = Float[np.ndarray, "runs captions columns"]
_BLEU_COLUMNS = 2 * ORDERS + 1


def tally(runs: Sequence[Sequence[Prediction]], words: Words = tokenize) -> Tallies:
    """Of runs that caption the same events in the same order. `metrics_of` reads the columns."""
    with one_process(start_now=True):  # Java loads its tables while we count.
        samples, cider = _parsed(runs, words)
        rows = [[1, cider.score(*each), rouge_l(*each), *bleu_counts(each)] for each in samples]
        meteors = meteor_counts(samples)
    if meteors:
        rows = [row + more for row, more in zip(rows, meteors, strict=True)]
    return np.reshape(rows, (len(runs), len(runs[0]), -1))


def metrics_of(sums: Sequence[float]) -> dict[str, float]:
    """Times 100, from one caption's tally or from the sum of many."""
    captions, cider, rouge, *counts = sums
    scores = {f"bleu_{n}": value for n, value in enumerate(bleu_of(counts[:_BLEU_COLUMNS]), 1)}
    if meteor := counts[_BLEU_COLUMNS:]:
        scores["meteor"] = meteor_of(meteor)
    scores |= {"rouge_l": rouge / captions, "cider": cider / captions}
    return {key: 100 * value for key, value in scores.items()}


def ciders(runs: Sequence[Sequence[Prediction]]) -> Float[np.ndarray, "runs captions"]:
    """Each caption's CIDEr-D alone, times 100."""
    samples, cider = _parsed(runs, tokenize)
    return 100 * np.reshape([cider.score(*sample) for sample in samples], (len(runs), -1))


def _parsed(runs: Sequence[Sequence[Prediction]], words: Words) -> tuple[list[Sample], Cider]:
    """The samples of one run after another."""
    said = [prediction.caption for run in runs for prediction in run]
    written = [prediction.event.captions for prediction in runs[0]]
    parse = parser(words, said, itertools.chain(*written))
    references = [[*map(parse, captions)] for captions in written]
    return list(zip(map(parse, said), references * len(runs), strict=True)), Cider.of(references)
