"""Scores for a whole split, under the corpus protocol or ActivityNet's. Metrics are times 100."""

import functools
import itertools
import logging
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from capera_jax.annotations import readers
from capera_jax.annotations.records import Annotations, Event
from capera_jax.errors import InputError, some
from capera_jax.metrics import pairing
from capera_jax.metrics.meteor import meteor_scores
from capera_jax.metrics.overlap import METRICS, Cider, Sample, Sentence, bleu, rouge_l
from capera_jax.text.scripts import by_characters, lacks_spaces

log = logging.getLogger(__name__)

PROTOCOLS = ("corpus", "activitynet")
TINY_SET = 50  # Captions. Fewer give a warning.
RESAMPLES = 1000
_OUTSIDE_ASCII = re.compile(r"[^\x00-\x7f]")


def score(
    predictions: readers.Source | list[Any],
    references: readers.Source | Sequence[readers.Source],
    *,
    split: str | None = None,
    protocol: str = "corpus",
) -> dict[str, Any]:
    """Scores anyone's captions: BLEU-1 to 4, METEOR, ROUGE-L and CIDEr-D, times 100.

    Args:
        predictions: COCO results or an ActivityNet submission, as a file or loaded; or
            {id: caption}.
        references: One file or several, in COCO, CapERA, `metadata.jsonl` or ActivityNet form,
            or {id: captions}.
        split: The split to take from a `metadata.jsonl`.
        protocol: "corpus" scores the whole split at once, each event against its own captions.
            "activitynet" is the official protocol of 2018, which pairs events by overlap.
    """
    if protocol not in PROTOCOLS:
        raise InputError(f"There is no protocol {protocol!r}. Use {' or '.join(PROTOCOLS)}.")
    sources: Sequence[Any] = references if isinstance(references, list | tuple) else [references]
    if not sources:
        raise InputError("There are no references. Give at least one file.")
    predicted = readers.read_predictions(predictions)
    repair = protocol == "corpus"  # The official scorer takes events as they are written.
    files = [readers.read_references(source, split, repair) for source in sources]
    if protocol == "activitynet":
        scores = activitynet_scores(_events(predicted.videos), [_events(file) for file in files])
        return scores | {"protocol": protocol}
    videos = pairing.merged(files)
    scores = corpus_scores(*pairing.by_span(predicted, videos)) | {"protocol": protocol}
    if left_out := [name for name in videos if name not in predicted.videos]:
        log.warning("%d of %d videos are left out: %s.", len(left_out), len(videos), some(left_out))
        scores["left_out"] = len(left_out)
    return scores


def corpus_scores(
    predictions: Mapping[str, str], references: Mapping[str, Sequence[str]], *, meteor: bool = True
) -> dict[str, Any]:
    """Each caption against the references of its id. Give a whole split, never a batch.

    Beside the metrics: `count`, a bootstrap 95% `cider_interval`, and the `distinct` share.
    """
    pairing.check_ids(predictions, references)
    if not references:
        raise InputError("There are no captions to score.")
    if bare := [name for name, captions in references.items() if not captions]:
        raise InputError(f"There is no reference caption for {some(bare)}. Give each at least one.")
    if len(references) < TINY_SET:
        log.warning(
            "Scores of only %d captions are noisy, and CIDEr-D, which weighs words by their rarity "
            "in this set, cannot be compared with a larger one's. One caption alone scores 0.",
            len(references),
        )
    parse = functools.cache(_parser(predictions.values(), itertools.chain(*references.values())))
    # Sorted, so that the interval does not depend on the order in which captions were made.
    samples = [
        (parse(predictions[name]), [parse(text) for text in references[name]])
        for name in sorted(references)
    ]
    scores, ciders = _metrics(samples)
    if meteor and (meteors := meteor_scores([samples])):
        scores["meteor"] = meteors[0]
    return _percent(scores) | {
        "count": len(samples),
        "cider_interval": _interval(100 * np.array(ciders)),
        "distinct": len({candidate.text for candidate, _ in samples}) / len(samples),
    }


def activitynet_scores(
    predictions: Mapping[str, Sequence[Event]],
    references: Sequence[Mapping[str, Sequence[Event]]],
    *,
    meteor: bool = True,
) -> dict[str, Any]:
    """The official protocol of 2018: each video is scored alone, at four IoU thresholds.

    `references` has one mapping for each reference file. `count` is the number of their videos.
    """
    videos: dict[str, list[Event]] = defaultdict(list)
    for file in references:
        for name, events in file.items():
            videos[name] += events
    _check_timed_videos(predictions, videos)
    _warn_of_erasure([*predictions.values(), *videos.values()])
    # Thresholds often give a video the same pairs, which are then scored once.
    corpora = Counter(
        pairs
        for name, events in videos.items()
        if predictions.get(name)
        for pairs in pairing.by_overlap(predictions[name], events)
    )

    @functools.cache
    def parse(text: str) -> Sentence:
        return Sentence(_OUTSIDE_ASCII.sub(" ", text))

    samples = [[(parse(ours), [parse(theirs)]) for ours, theirs in pairs] for pairs in corpora]
    rows = [_metrics(corpus)[0] for corpus in samples]
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    if meteor and (meteors := meteor_scores(samples)):
        columns["meteor"] = meteors
    weights = np.array(list(corpora.values())) / (len(videos) * len(pairing.THRESHOLDS))
    means = {key: float(weights @ column) for key, column in columns.items()}
    return _percent(means) | {"count": len(videos)}


def format_scores(scores: Mapping[str, Any]) -> str:
    """A table with a row for the scores, and for their `blind` and `activitynet` entries."""
    protocol = scores.get("protocol", "corpus" if "distinct" in scores else "activitynet")
    blind = scores.get("blind") or {}
    rows = [
        (f"{protocol} protocol", scores),
        ("  blind baseline", blind),
        ("activitynet protocol", scores.get("activitynet")),
        ("  blind baseline", blind.get("activitynet")),
    ]
    shown = [(label, row) for label, row in rows if row]
    width = max(len(label) for label, _ in shown)
    lines = [" " * width + "".join(f"{title:>9}" for title in [*METRICS.values(), "Count"])]
    for label, row in shown:
        cells = ["-" if row.get(key) is None else f"{row[key]:.2f}" for key in METRICS]
        cells.append(f"{row['count']:,}" if "count" in row else "-")
        lines.append(label.ljust(width) + "".join(f"{cell:>9}" for cell in cells))
    if "cider_interval" in scores:
        low, high = scores["cider_interval"]
        lines.append(f"CIDEr-D, 95% interval: {low:.2f} to {high:.2f}")
    if "distinct" in scores:
        lines.append(f"Distinct captions: {scores['distinct']:.1%}")
    if scores.get("left_out"):
        lines.append(f"Videos left out: {scores['left_out']:,}")
    if blind:
        lines.append(f'Blind baseline, for every video: "{blind["caption"]}"')
    return "\n".join(lines)


def _events(videos: Annotations) -> dict[str, tuple[Event, ...]]:
    return {name: video.events for name, video in videos.items()}


def _metrics(samples: Sequence[Sample]) -> tuple[dict[str, Any], list[float]]:
    """All but METEOR for one corpus, and each sample's CIDEr-D."""
    cider = Cider.of([references for _, references in samples])
    ciders = [cider.score(*sample) for sample in samples]
    scores = {f"bleu_{n}": value for n, value in enumerate(bleu(samples), 1)}
    scores["rouge_l"] = statistics.fmean([rouge_l(*sample) for sample in samples])
    scores["cider"] = statistics.fmean(ciders)
    return scores, ciders


def _percent(scores: Mapping[str, float]) -> dict[str, Any]:
    """Every metric, with None for one that could not be computed."""
    return {key: 100 * scores[key] if key in scores else None for key in METRICS}


def _interval(values: np.ndarray) -> list[float]:
    """The percentile bootstrap's 95% interval for the mean."""
    random = np.random.default_rng(0)
    means = [
        values[random.integers(len(values), size=len(values))].mean() for _ in range(RESAMPLES)
    ]
    return np.percentile(means, [2.5, 97.5]).tolist()


def _parser(*sides: Iterable[str]) -> Callable[[str], Sentence]:
    """If either side's words cannot be told apart, both sides are cut into characters."""
    if not any(lacks_spaces(" ".join(t for t in side if not t.isascii())) for side in sides):
        return Sentence
    log.warning(
        "These captions have no spaces between their words, so they are scored by characters. To "
        "score by words, put spaces between them in both the predictions and the references."
    )
    return lambda text: Sentence(by_characters(text))


def _warn_of_erasure(videos: Sequence[Sequence[Event]]) -> None:
    """An accent here and there is lost without a word, as it is by the official scorer."""
    texts = [text for events in videos for event in events for text in event.captions]
    if count := sum(4 * len(_OUTSIDE_ASCII.findall(text)) > len(text) for text in texts):
        log.warning(
            "The activitynet protocol erases every character outside ASCII, which is much or all "
            "of %d of these %d captions. Only the corpus protocol scores such text.",
            count,
            len(texts),
        )


def _check_timed_videos(
    predictions: Mapping[str, Sequence[Event]], videos: Mapping[str, Sequence[Event]]
) -> None:
    for side, given in (("predictions", predictions), ("references", videos)):
        if untimed := [name for name in given if any(math.isinf(e.end) for e in given[name])]:
            raise InputError(
                f"The activitynet protocol needs timed events, and the {side} give no times for "
                f"{some(untimed)}. Use --protocol=corpus."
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
            some(missing),
        )
    if unknown := [name for name in predictions if name not in videos]:
        log.warning(
            "%d videos have no references and do not count: %s.", len(unknown), some(unknown)
        )
