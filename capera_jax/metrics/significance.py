"""Tests whether runs differ by more than the choice of test videos and of seeds explains."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from jaxtyping import Float
from scipy.special import stdtr, stdtrit

from capera_jax.metrics.corpus import cider_per_caption
from capera_jax.metrics.pairing import Prediction

RESAMPLES = 2000
LEVEL = 0.05  # A smaller p-value is significant.

Metrics = Callable[[Sequence[float]], Mapping[str, float]]  # It scores summed statistics.
Seeds = Sequence[Sequence[Prediction]]  # A table row has one list of predictions for each seed.


class Difference(TypedDict):
    """The second run's score minus the first's, with its 95% interval and its p-value."""

    difference: float
    interval: list[float]
    p_value: float


class RowTest(NamedTuple):
    """How the CIDEr-D of a table's row differs from that of the best row."""

    over_videos: Difference  # It is the row's mean over the seeds minus the best row's.
    p_over_seeds: float | None  # It is None if there is one seed, or if no seed makes a difference.
    p_value: float  # It is the greater of the two, times the number of comparisons.


def paired_bootstrap(
    statistics: Float[np.ndarray, "2 captions columns"], videos: Sequence[str], metrics: Metrics
) -> dict[str, Difference]:
    """Tests each metric by resampling whole videos, with the same draws for both runs.

    `videos` gives the video of each caption, and must hold at least two distinct videos.
    """
    names, video_of_caption = np.unique(videos, return_inverse=True)
    count = len(names)
    by_video = np.zeros((count, 2, statistics.shape[-1]))
    np.add.at(by_video, video_of_caption, statistics.swapaxes(0, 1))

    def differences(times_drawn: np.ndarray) -> dict[str, float]:
        first, second = map(metrics, np.einsum("v,vrc->rc", times_drawn, by_video).tolist())
        return {key: second[key] - first[key] for key in first}

    random = np.random.default_rng(0)
    draws = (random.integers(count, size=count) for _ in range(RESAMPLES))
    resampled = [differences(np.bincount(draw, minlength=count)) for draw in draws]
    return {
        key: _t_test(difference, float(np.std([each[key] for each in resampled])), count)
        for key, difference in differences(np.ones(count)).items()
    }


def paired_mean_test(scores: Float[np.ndarray, "2 captions"], videos: Sequence[str]) -> Difference:
    """Runs the paired bootstrap for a metric that is a mean over captions, as CIDEr-D is."""
    statistics = np.stack([scores, np.ones_like(scores)], axis=-1)
    return paired_bootstrap(statistics, videos, lambda sums: {"mean": sums[0] / sums[1]})["mean"]


def _t_test(difference: float, spread: float, videos: int) -> Difference:
    """Uses Student's t, since percentiles find too many differences among few videos."""
    error = spread * math.sqrt(videos / (videos - 1))
    margin = error * float(stdtrit(videos - 1, 1 - LEVEL / 2))
    p_value = 2 * stdtr(videos - 1, -abs(difference) / error) if error else not difference
    return Difference(
        difference=difference,
        interval=[difference - margin, difference + margin],
        p_value=float(p_value),
    )


def against_best(
    rows: Sequence[Seeds], plain_rows: Mapping[int, int] | None = None
) -> list[RowTest | None]:
    """Returns each row's test against the row with the best CIDEr-D, which gets None.

    A difference must outweigh both the choice of videos and that of seeds, so p is the greater of
    two tests' values. It is multiplied by the number of comparisons (Bonferroni). The list is
    empty if the rows cannot be compared.

    `plain_rows` maps each row that ablates another's models to that row. An ablation is never the
    best, and is tested against its own plain row.
    """
    runs = [run for row in rows for run in row]
    events = [(prediction.id, prediction.event) for prediction in runs[0]]
    videos = [name for name, _ in events]
    same_events = all(
        [(prediction.id, prediction.event) for prediction in run] == events for run in runs
    )
    if len(rows) < 2 or len(set(videos)) < 2 or not same_events:
        return []
    scores = cider_per_caption(runs).reshape(len(rows), -1, len(events))
    ablated = plain_rows or {}
    best = max(
        (row for row in range(len(rows)) if row not in ablated), key=lambda r: scores[r].mean()
    )

    def test(row: int) -> RowTest:
        pair = scores[[ablated.get(row, best), row]]
        over_videos = paired_mean_test(pair.mean(axis=1), videos)
        over_seeds = _p_value_over_seeds(pair.mean(axis=2), is_paired=row in ablated)
        greater = max(over_videos["p_value"], over_seeds or 0.0)
        return RowTest(over_videos, over_seeds, min(greater * (len(rows) - 1), 1.0))

    return [None if row == best else test(row) for row in range(len(rows))]


def _p_value_over_seeds(scores: Float[np.ndarray, "2 seeds"], is_paired: bool) -> float | None:
    """Returns the p-value of the paired t-test or of Welch's, or None if nothing varies."""
    if not np.ptp(np.diff(scores, axis=0) if is_paired else scores, axis=1).any():
        return None
    from scipy import stats  # It is slow to import, and only a sweep needs it.

    with warnings.catch_warnings(action="ignore"):  # SciPy warns if one row's seeds agree.
        if is_paired:
            return float(stats.ttest_rel(*scores).pvalue)
        return float(stats.ttest_ind(*scores, equal_var=False).pvalue)
