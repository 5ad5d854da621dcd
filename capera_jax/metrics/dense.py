"""ActivityNet's protocol, which scores captions of events that a model may have found itself."""

import functools
import logging
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from capera_jax.annotations.records import Event
from capera_jax.errors import InputError, first_few
from capera_jax.media.spans import THRESHOLDS
from capera_jax.metrics import pairing
from capera_jax.metrics.corpus import overlap_scores, percent, sentence_parser
from capera_jax.metrics.meteor import meteor_of_each, meteor_scores, one_process
from capera_jax.metrics.overlap import METRICS
from capera_jax.text.cider import Sentence
from capera_jax.text.ptb import tokenize

log = logging.getLogger(__name__)

EVENT_METRICS = {"precision": "Precision", "recall": "Recall", "f1": "F1", "soda_c": "SODA_c"}
_OUTSIDE_ASCII = re.compile(r"[^\x00-\x7f]")

EventsByVideo = Mapping[str, Sequence[Event]]
Parse = Callable[[str], Sentence]


def activitynet_scores(
    predictions: EventsByVideo, references: Sequence[EventsByVideo]
) -> dict[str, Any]:
    """Returns the official scores of 2018, the detection scores and SODA_c.

    `references` has one item for each reference file. In the result, `count` is the number of their
    videos, and `events` is the number of predictions for those videos.
    """
    videos = _pool_references(references)
    _check_timed_videos(predictions, videos)
    return _scores(predictions, references, videos, _sentence_parser(predictions, videos))


def without_detection(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the scores without precision, recall and F1, for segments that were given."""
    return {key: x for key, x in scores.items() if key not in ("precision", "recall", "f1")}


def scores_by_video(
    predictions: EventsByVideo, references: Sequence[EventsByVideo]
) -> dict[str, dict[str, Any]]:
    """Returns the scores of each reference video alone. One without predictions scores 0."""
    rows, videos = {}, _pool_references(references)
    parse = _sentence_parser(predictions, videos)
    with one_process(texts=_parsed_texts(predictions, videos, parse)):
        for name, events in videos.items():
            if predictions.get(name):
                files = [{name: file[name]} for file in references if name in file]
                rows[name] = _scores({name: predictions[name]}, files, {name: events}, parse)
            else:
                rows[name] = dict.fromkeys([*METRICS, *EVENT_METRICS, "events"], 0)
    return rows


def _pool_references(references: Sequence[EventsByVideo]) -> EventsByVideo:
    videos: dict[str, list[Event]] = defaultdict(list)
    for file in references:
        for name, events in file.items():
            videos[name] += events
    return videos


def _scores(
    predictions: EventsByVideo,
    references: Sequence[EventsByVideo],
    videos: EventsByVideo,
    parse: Parse,
) -> dict[str, Any]:
    """Computes every score. `videos` holds the events of all the reference files together."""
    with one_process(start_now=True, texts=_parsed_texts(predictions, videos, parse)):
        scores = _caption_scores(predictions, videos, parse)
        scores |= _soda_c(predictions, references, parse)
    scores |= detection(predictions, references)
    counts = {"count": len(videos), "events": sum(len(predictions.get(v, ())) for v in videos)}
    return percent(scores, METRICS | EVENT_METRICS) | counts


def detection(predictions: EventsByVideo, references: Sequence[EventsByVideo]) -> dict[str, float]:
    """Returns precision, recall and F1. At each threshold, each takes its best reference file."""

    def of_video(name: str) -> np.ndarray:
        found = predictions.get(name, ())[: pairing.MAX_PREDICTIONS]
        shares = [_precision_and_recall(found, file[name]) for file in references if name in file]
        return np.max(shares, axis=0).mean(axis=1)

    names = sorted({name for file in references for name in file})
    precision, recall = np.mean([of_video(name) for name in names], axis=0).tolist()
    f1 = statistics.harmonic_mean([precision, recall])
    return {"precision": precision, "recall": recall, "f1": float(f1)}


def _caption_scores(
    predictions: EventsByVideo, videos: EventsByVideo, parse: Parse
) -> dict[str, float]:
    """Scores each video alone at four IoU thresholds, and returns the means."""
    # Thresholds often give a video the same pairs, which are then scored once.
    corpora = Counter(
        pairs
        for name, events in videos.items()
        if predictions.get(name)
        for pairs in pairing.by_overlap(predictions[name], events)
    )
    samples = [[(parse(text), [parse(truth)]) for text, truth in pairs] for pairs in corpora]
    rows = [overlap_scores(corpus)[0] for corpus in samples]
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    if meteors := meteor_scores(samples):
        columns["meteor"] = meteors
    weights = np.array(list(corpora.values())) / (len(videos) * len(THRESHOLDS))
    return {key: float(weights @ column) for key, column in columns.items()}


def _soda_c(
    predictions: EventsByVideo, references: Sequence[EventsByVideo], parse: Parse
) -> dict[str, float]:
    """Returns SODA_c (Fujita et al. 2020), averaged over reference files; {} without METEOR."""
    by_file = []
    for file in references:
        f_scores = [
            _soda_f_score(sorted(predictions[name], key=lambda event: event.start), events, parse)
            for name, events in file.items()
            if name in predictions
        ]
        known = [score for score in f_scores if score is not None]
        if len(known) < len(f_scores):
            return {}
        by_file += [statistics.fmean(known)] if known else []
    return {"soda_c": statistics.fmean(by_file)}


def _soda_f_score(found: Sequence[Event], true: Sequence[Event], parse: Parse) -> float | None:
    """Returns the F-score of one video's best ordered matching, by IoU times METEOR."""
    overlaps = pairing.iou(found, true)
    # Pairs that do not overlap count for nothing, whatever they say.
    pairs = [(i, j, text) for i, j in np.argwhere(overlaps) for text in true[j].captions]
    # The official program gives METEOR the prediction as the reference.
    meteors = meteor_of_each([(parse(text), [parse(found[i].captions[0])]) for i, _, text in pairs])
    if meteors is None:
        return None
    gains = np.zeros_like(overlaps)
    for (i, j, _), meteor in zip(pairs, meteors, strict=True):
        gains[i, j] = max(gains[i, j], overlaps[i, j] * meteor)
    return 2 * best_in_order(gains) / max(len(found) + len(true), 1)


def _sentence_parser(predictions: EventsByVideo, references: EventsByVideo) -> Parse:
    """Returns the function that turns a caption into its tokens.

    The official scorer erases every character outside ASCII. That would leave nothing of captions
    in another script, so such references are tokenized as in the corpus protocol.
    """
    true_captions = _texts(references)
    if any(4 * len(_OUTSIDE_ASCII.findall(text)) > len(text) for text in true_captions):
        return sentence_parser(tokenize, _texts(predictions), true_captions)
    return functools.cache(lambda text: Sentence(_OUTSIDE_ASCII.sub(" ", text)))


def _texts(videos: EventsByVideo) -> list[str]:
    return [text for events in videos.values() for event in events for text in event.captions]


def _parsed_texts(predictions: EventsByVideo, videos: EventsByVideo, parse: Parse) -> list[str]:
    return [parse(text).text for text in (*_texts(predictions), *_texts(videos))]


def _check_timed_videos(predictions: EventsByVideo, videos: EventsByVideo) -> None:
    for side, given in (("predictions", predictions), ("references", videos)):
        if untimed := [name for name in given if any(math.isinf(e.end) for e in given[name])]:
            raise InputError(
                f"The activitynet protocol needs timed events, and the {side} give no times for "
                f"{first_few(untimed)}. Use --protocol=corpus."
            )
    missing = [name for name in videos if not predictions.get(name)]
    if len(missing) == len(videos):
        pairing.check_ids([name for name in predictions if predictions[name]], videos)
        raise InputError("There are no captions to score.")
    if missing:
        log.warning(
            "%d of %d videos have no predictions and score 0 under the activitynet protocol: %s.",
            len(missing),
            len(videos),
            first_few(missing),
        )
    if unknown := [name for name in predictions if name not in videos]:
        log.warning(
            "%d videos have no references and do not count: %s.", len(unknown), first_few(unknown)
        )


def _precision_and_recall(
    found: Sequence[Event], true: Sequence[Event]
) -> Float[np.ndarray, "2 thresholds"]:
    """Returns the shares of found and of true events whose best IoU is above each threshold."""
    hits = pairing.iou(found, true)[..., None] > THRESHOLDS
    precision = hits.any(axis=1).sum(axis=0) / max(len(found), 1)
    recall = hits.any(axis=0).sum(axis=0) / max(len(true), 1)
    return np.stack([precision, recall])


def best_in_order(gains: Float[np.ndarray, "found true"]) -> float:
    """Returns the greatest sum of a one-to-one matching that keeps the order of both sides."""
    best = np.zeros(gains.shape[1] + 1)  # Entry j is the best sum with j columns.
    for row in gains:
        best[1:] = np.maximum.accumulate(np.maximum(best[1:], best[:-1] + row))
    return float(best[-1])
