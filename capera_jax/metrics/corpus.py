"""Scores a whole split at once, each caption against its own references: the corpus protocol."""

import functools
import itertools
import logging
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from capera_jax.errors import InputError, first_few
from capera_jax.metrics import pairing
from capera_jax.metrics.meteor import meteor_counts, meteor_of, meteor_scores, one_process
from capera_jax.metrics.overlap import METRICS, CaptionPair, bleu, bleu_counts, bleu_of, rouge_l
from capera_jax.metrics.pairing import Prediction
from capera_jax.text.cider import ORDERS, Cider, Sentence, Words
from capera_jax.text.ptb import tokenize
from capera_jax.text.scripts import by_characters, lacks_spaces

log = logging.getLogger(__name__)

TINY_SET = 50  # Fewer captions than this give a warning.
RESAMPLES = 1000
_BLEU_COLUMNS = 2 * ORDERS + 1


def corpus_scores(
    predictions: Mapping[str, str],
    references: Mapping[str, Sequence[str]],
    *,
    meteor: bool = True,
    words: Words = tokenize,
    videos: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Scores each caption against the references of its id. Give a whole split, never a batch.

    The result also has `count`, a bootstrap 95% `cider_interval`, and the share of `distinct`
    captions. If one video has several captions to score, `videos` gives the video of each id.
    """
    pairing.check_ids(predictions, references)
    if not references:
        raise InputError("There are no captions to score.")
    if uncaptioned := [name for name, captions in references.items() if not captions]:
        raise InputError(
            f"There is no reference caption for {first_few(uncaptioned)}. Give each at least one."
        )
    warn_if_tiny(len(references))
    parse = sentence_parser(words, predictions.values(), itertools.chain(*references.values()))
    # The ids are sorted, so that the interval does not depend on the order of the captions.
    names = sorted(references)
    with one_process(start_now=meteor):  # Java loads its tables while we count.
        samples = [
            (parse(predictions[name]), [parse(text) for text in references[name]]) for name in names
        ]
        scores, ciders = overlap_scores(samples)
        if meteor and (meteors := meteor_scores([samples])):
            scores["meteor"] = meteors[0]
    video_ids = [videos[name] for name in names] if videos else names
    return percent(scores) | {
        "count": len(samples),
        "cider_interval": _bootstrap_interval(100 * np.array(ciders), video_ids),
        "distinct": len({candidate.text for candidate, _ in samples}) / len(samples),
    }


def warn_if_tiny(captions: int) -> None:
    """Warns if there are too few captions for the scores to mean much."""
    if captions < TINY_SET:
        log.warning(
            "Scores of only %d captions are noisy, and CIDEr-D, which weighs words by their rarity "
            "in this set, cannot be compared with a larger one's. One caption alone scores 0.",
            captions,
        )


def overlap_scores(samples: Sequence[CaptionPair]) -> tuple[dict[str, Any], list[float]]:
    """Returns BLEU, ROUGE-L and CIDEr-D for one corpus, and each sample's CIDEr-D."""
    cider = Cider.of([references for _, references in samples])
    ciders = [cider.score(*sample) for sample in samples]
    scores = {f"bleu_{n}": value for n, value in enumerate(bleu(samples), 1)}
    scores["rouge_l"] = statistics.fmean([rouge_l(*sample) for sample in samples])
    scores["cider"] = statistics.fmean(ciders)
    return scores, ciders


def percent(scores: Mapping[str, float], keys: Iterable[str] = METRICS) -> dict[str, Any]:
    """Returns every metric times 100, with None for one that could not be computed."""
    return {key: 100 * scores[key] if key in scores else None for key in keys}


def _bootstrap_interval(
    values: Float[np.ndarray, " captions"], videos: Sequence[str]
) -> list[float]:
    """Returns the percentile bootstrap's 95% interval for the mean.

    The captions of one video score alike, so whole videos are drawn, unless there is only one.
    """
    numbers = {video: number for number, video in enumerate(dict.fromkeys(videos))}
    groups = [numbers[video] for video in videos] if len(numbers) > 1 else range(len(values))
    sums, counts = np.bincount(groups, values), np.bincount(groups)
    random = np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    means = [sums[drawn].sum() / counts[drawn].sum() for drawn in draws]
    return np.percentile(means, [2.5, 97.5]).tolist()


def sentence_parser(words: Words, *sides: Iterable[str]) -> Callable[[str], Sentence]:
    """Returns a caching tokenizer, which cuts into characters if either side lacks spaces."""
    if not any(lacks_spaces(" ".join(t for t in side if not t.isascii())) for side in sides):
        return functools.cache(lambda text: Sentence(text, words))
    log.warning(
        "These captions have no spaces between their words, so they are scored by characters. To "
        "score by words, put spaces between them in both the predictions and the references."
    )
    return functools.cache(lambda text: Sentence(by_characters(text), words))


def caption_statistics(
    runs: Sequence[Sequence[Prediction]], words: Words = tokenize
) -> Float[np.ndarray, "runs captions columns"]:
    """Returns each caption's counts, for runs that caption the same events in the same order.

    Every metric is a function of the sums of these counts, so `metrics_from_statistics` can score
    any subset of the captions. CIDEr-D keeps the document frequencies of the whole split.
    """
    with one_process(start_now=True):  # Java loads its tables while we count.
        samples, cider = _parse_runs(runs, words)
        rows = [[1, cider.score(*each), rouge_l(*each), *bleu_counts(each)] for each in samples]
        meteors = meteor_counts(samples)
    if meteors:
        rows = [row + meteor_row for row, meteor_row in zip(rows, meteors, strict=True)]
    return np.reshape(rows, (len(runs), len(runs[0]), -1))


def metrics_from_statistics(sums: Sequence[float]) -> dict[str, float]:
    """Returns the metrics times 100, from one caption's counts or from the sum of many."""
    captions, cider, rouge, *counts = sums
    scores = {f"bleu_{n}": value for n, value in enumerate(bleu_of(counts[:_BLEU_COLUMNS]), 1)}
    if meteor := counts[_BLEU_COLUMNS:]:
        scores["meteor"] = meteor_of(meteor)
    scores |= {"rouge_l": rouge / captions, "cider": cider / captions}
    return {key: 100 * value for key, value in scores.items()}


def cider_per_caption(runs: Sequence[Sequence[Prediction]]) -> Float[np.ndarray, "runs captions"]:
    """Returns the CIDEr-D of each caption, times 100."""
    samples, cider = _parse_runs(runs, tokenize)
    return 100 * np.reshape([cider.score(*sample) for sample in samples], (len(runs), -1))


def _parse_runs(
    runs: Sequence[Sequence[Prediction]], words: Words
) -> tuple[list[CaptionPair], Cider]:
    """Returns the samples of one run after another, and a scorer for their references."""
    predicted = [prediction.caption for run in runs for prediction in run]
    true_captions = [prediction.event.captions for prediction in runs[0]]
    parse = sentence_parser(words, predicted, itertools.chain(*true_captions))
    references = [[*map(parse, captions)] for captions in true_captions]
    return list(zip(map(parse, predicted), references * len(runs), strict=True)), Cider.of(
        references
    )
