"""Compares two runs' predictions against the same references, under the corpus protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from capera_jax.annotations import readers
from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.metrics.corpus import caption_statistics, metrics_from_statistics, warn_if_tiny
from capera_jax.metrics.overlap import METRICS
from capera_jax.metrics.pairing import Prediction
from capera_jax.metrics.scoring import Scoring
from capera_jax.metrics.significance import paired_bootstrap


class ComparedClip(NamedTuple):
    """Both runs' predictions for one event, and the CIDEr-D of each."""

    a: Prediction
    b: Prediction
    cider_a: float
    cider_b: float

    @property
    def gain(self) -> float:
        """The CIDEr-D of run B minus that of run A."""
        return self.cider_b - self.cider_a


@dataclass(frozen=True)
class Comparison:
    """The paired test of each metric, and the clips that were compared."""

    scores: dict[str, Any]
    clips: Sequence[ComparedClip]


def compare(a: Any, b: Any, references: Any, split: str | None) -> Comparison:
    """Scores both runs as `score` does, and tests each metric's difference, `b` minus `a`."""
    first = Scoring.of(a, references, split, "corpus")
    second = replace(first, predicted=readers.read_predictions(b))
    if unmatched := sorted(first.predicted.videos.keys() ^ second.predicted.videos.keys()):
        raise InputError(
            f"A paired test needs the same videos in both runs, and {len(unmatched):,} are in only "
            f"one: {first_few(unmatched)}. Caption the same split with both."
        )
    videos = [pair.id for pair in first.pairs]
    refuse_if(len(set(videos)) < 2, "One video cannot show a difference. Compare a whole split.")
    warn_if_tiny(len(videos))

    statistics = caption_statistics([first.pairs, second.pairs])
    scores_a, scores_b = map(metrics_from_statistics, statistics.sum(axis=1).tolist())
    scores: dict[str, Any] = dict.fromkeys(METRICS)
    for key, test in paired_bootstrap(statistics, videos, metrics_from_statistics).items():
        scores[key] = {"a": scores_a[key], "b": scores_b[key], **test}
    scores |= {"count": len(videos), "videos": len(set(videos)), "protocol": "corpus"}
    ciders = ([metrics_from_statistics(row)["cider"] for row in run] for run in statistics.tolist())
    clips = [ComparedClip(*row) for row in zip(first.pairs, second.pairs, *ciders, strict=True)]
    return Comparison(scores | first.count_left_out(), clips)
