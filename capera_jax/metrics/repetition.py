"""Measures how much the captions of one video repeat each other."""

import itertools
import statistics
from collections import Counter
from collections.abc import Collection, Sequence

from capera_jax.metrics.corpus import sentence_parser
from capera_jax.text.ptb import tokenize


def repetition(videos: Collection[Sequence[str]]) -> dict[str, float]:
    """Returns two percentages, each a mean over the videos, given the captions of each.

    `r_at_4` is R@4, the share of a video's 4-grams that repeat an earlier one (Xiong et al. 2018).
    `captions` is the same for whole captions, which also covers those of under four words.
    """
    parse = sentence_parser(tokenize, itertools.chain(*videos))
    parsed = [[parse(caption) for caption in captions] for captions in videos]
    four_grams = (Counter(g for s in video for g in s.ngrams[3].elements()) for video in parsed)
    texts = (Counter(sentence.text for sentence in video) for video in parsed)
    return {
        "r_at_4": 100 * statistics.fmean(map(_repeated_share, four_grams)),
        "captions": 100 * statistics.fmean(map(_repeated_share, texts)),
    }


def _repeated_share(counts: Counter[str]) -> float:
    return 1 - len(counts) / counts.total() if counts else 0.0
