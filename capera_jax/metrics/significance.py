"""Whether two runs differ by more than the choice of test videos explains: a paired bootstrap."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

import numpy as np
from jaxtyping import Float
from scipy import stats
from scipy.special import stdtr, stdtrit

from capera_jax.metrics.corpus import cider_per_caption
from capera_jax.metrics.pairing import Prediction

RESAMPLES = 2000
LEVEL = 0.05  # A smaller p is called a difference.

Metrics = Callable[[Sequence[float]], Mapping[str, float]]  # Of the sum of some captions' tallies.


class Difference(TypedDict):
    difference: float  # The second less the first.
    interval: list[float]
    p_value: float


def paired_bootstrap(
    tallies: Float[np.ndarray, "2 captions columns"], videos: Sequence[str], metrics: Metrics
) -> dict[str, Difference]:
    """Resamples whole videos, alike for both runs. `videos` has each caption's; two must differ."""
    names, owners = np.unique(videos, return_inverse=True)
    count = len(names)
    by_video = np.zeros((count, 2, tallies.shape[-1]))
    np.add.at(by_video, owners, tallies.swapaxes(0, 1))

    def differences(times_drawn: np.ndarray) -> dict[str, float]:
        first, second = map(metrics, np.einsum("v,vrc->rc", times_drawn, by_video).tolist())
        return {key: second[key] - first[key] for key in first}

    random = np.random.default_rng(0)
    draws = (random.integers(count, size=count) for _ in range(RESAMPLES))
    resampled = [differences(np.bincount(draw, minlength=count)) for draw in draws]
    return {
        key: _judged(difference, float(np.std([each[key] for each in resampled])), count)
        for key, difference in differences(np.ones(count)).items()
    }


def paired_mean_test(scores: Float[np.ndarray, "2 captions"], videos: Sequence[str]) -> Difference:
    """The same for a metric that is a mean over the captions, as CIDEr-D is."""
    tallies = np.stack([scores, np.ones_like(scores)], axis=-1)
    return paired_bootstrap(tallies, videos, lambda sums: {"mean": sums[0] / sums[1]})["mean"]


def _judged(difference: float, spread: float, videos: int) -> Difference:
    """By Student's t. The resamples' own percentiles find too many differences among few videos."""
    error = spread * math.sqrt(videos / (videos - 1))
    margin = error * float(stdtrit(videos - 1, 1 - LEVEL / 2))
    chance = 2 * stdtr(videos - 1, -abs(difference) / error) if error else not difference
    return Difference(
        difference=difference,
        interval=[difference - margin, difference + margin],
        p_value=float(chance),
    )


Seeds = Sequence[Sequence[Prediction]]  # One row's predictions, for each seed.


def p_values_against_best(rows: Sequence[Seeds]) -> list[float | None]:
    """Each row's p against the best, which has None. It is empty where the rows have no test.

    A difference must outweigh both the choice of videos and that of seeds, so p is the greater of
    two tests'. It is multiplied by the number of comparisons (Bonferroni).
    """
    runs = [run for row in rows for run in row]
    events = [(prediction.id, prediction.event) for prediction in runs[0]]
    videos = [name for name, _ in events]
    alike = all([(prediction.id, prediction.event) for prediction in run] == events for run in runs)
    if len(rows) < 2 or len(set(videos)) < 2 or not alike:
        return []
    scores = cider_per_caption(runs).reshape(len(rows), -1, len(events))
    best = int(scores.mean(axis=(1, 2)).argmax())

    def p_value(row: int) -> float:
        pair = scores[[row, best]]
        by_videos = paired_mean_test(pair.mean(axis=1), videos)["p_value"]
        return min(max(by_videos, _by_seeds(pair.mean(axis=2))) * (len(rows) - 1), 1.0)

    return [None if row == best else p_value(row) for row in range(len(rows))]


def _by_seeds(scores: Float[np.ndarray, "2 seeds"]) -> float:
    """Welch's test. It raises no doubt where there is one seed, or all seeds agree."""
    if not np.ptp(scores, axis=1).any():
        return 0.0
    with warnings.catch_warnings(action="ignore"):  # Of one row's seeds being alike.
        return float(stats.ttest_ind(*scores, equal_var=False).pvalue)
