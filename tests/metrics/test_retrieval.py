"""Ranks and recall, against known answers and against SciPy's ranking."""

import numpy as np
import pytest
from scipy.stats import rankdata

from capera_jax.metrics.retrieval import recall_scores, retrieval_ranks


def ranks_of(scores, clip_of):
    """`scores` has a row for each query, and a column for each clip."""
    scores, clip_of = np.array(scores, np.float32), np.array(clip_of)
    own = scores[np.arange(len(scores)), clip_of]
    return [ranks.tolist() for ranks in retrieval_ranks(clip_of, own, scores.T)]


def test_a_clip_takes_the_rank_of_its_best_caption():
    scores = [[0.9, 0.1], [0.2, 0.6], [0.8, 0.5], [0.0, 0.3]]
    assert ranks_of(scores, [0, 0, 1, 1]) == [[1, 2, 2, 1], [1, 2]]


def test_a_model_that_scores_everything_alike_comes_last():
    assert ranks_of(np.ones((6, 3)), [0, 0, 1, 1, 2, 2]) == [[3] * 6, [5] * 3]


def test_a_rounding_error_wins_no_tie():
    assert ranks_of([[0.1 + 1e-7, 0.1], [0.1, 0.1 + 1e-7]], [0, 1]) == [[2, 2], [2, 2]]


def test_a_caption_that_two_clips_share_finds_only_one_of_them_first():
    assert ranks_of([[0.9, 0.8], [0.9, 0.8]], [0, 1]) == [[1, 2], [2, 2]]


@pytest.mark.parametrize("seed", range(3))
def test_ranks_are_those_of_scipy_with_ties_counted_last(seed):
    rng = np.random.default_rng(seed)
    clip_of = np.repeat(np.arange(30), rng.integers(1, 5, 30))
    scores = rng.integers(0, 40, (len(clip_of), 30)) / 40
    to_video = [rankdata(-row, "max")[clip] for row, clip in zip(scores, clip_of, strict=True)]
    to_text = [
        rankdata(-np.r_[column[clip_of == clip].max(), column[clip_of != clip]], "max")[0]
        for clip, column in enumerate(scores.T)
    ]
    assert ranks_of(scores, clip_of) == [to_video, to_text]


def test_recall_counts_the_ranks_within_each_k():
    assert recall_scores(np.array([1, 2, 5, 6, 10, 11, 1, 100])) == {
        "recall_at_1": 25,
        "recall_at_5": 50,
        "recall_at_10": 75,
        "median_rank": 5.5,
        "mean_rank": 17,
    }
