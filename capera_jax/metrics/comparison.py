"""Two runs' predictions against the same references, by the corpus protocol."""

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
    """What each run says of one event, and its CIDEr-D for that."""

    a: Prediction
    b: Prediction
    cider_a: float
    cider_b: float

    @property
    def gain(self) -> float:
        return self.cider_b - self.cider_a


@dataclass(frozen=True)
class Comparison:
    scores: dict[str, Any]
    clips: Sequence[ComparedClip]


def compare(a: Any, b: Any, references: Any, split: str | None) -> Comparison:
    """The arguments are as in `score`. A metric has `a`, `b`, and the test of `b` less `a`."""
    first = Scoring.of(a, references, split, "corpus")
    second = replace(first, predicted=readers.read_predictions(b))
    if odd := sorted(first.predicted.videos.keys() ^ second.predicted.videos.keys()):
        raise InputError(
            f"A paired test needs the same videos in both runs, and {len(odd):,} are in only one: "
            f"{first_few(odd)}. Caption the same split with both."
        )
    videos = [pair.id for pair in first.pairs]
    refuse_if(len(set(videos)) < 2, "One video cannot show a difference. Compare a whole split.")
    warn_if_tiny(len(videos))

    tallies = caption_statistics([first.pairs, second.pairs])
    of_a, of_b = map(metrics_from_statistics, tallies.sum(axis=1).tolist())
    scores: dict[str, Any] = dict.fromkeys(METRICS)
    for key, test in paired_bootstrap(tallies, videos, metrics_from_statistics).items():
        scores[key] = {"a": of_a[key], "b": of_b[key], **test}
    scores |= {"count": len(videos), "videos": len(set(videos)), "protocol": "corpus"}
    ciders = ([metrics_from_statistics(row)["cider"] for row in run] for run in tallies.tolist())
    clips = [ComparedClip(*row) for row in zip(first.pairs, second.pairs, *ciders, strict=True)]
    return Comparison(scores | first.count_left_out(), clips)
