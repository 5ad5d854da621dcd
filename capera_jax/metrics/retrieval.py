"""Turns the similarities of sentences and clips into recall at k, in both directions."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int

RECALL_AT = (1, 5, 10)
# Scores this close are tied. Equal inputs may differ by so much, through the order of a sum.
TIE = 1e-6
Ranks = Int[np.ndarray, " count"]


def retrieval_ranks(
    clip_of: Int[np.ndarray, " queries"],
    own_scores: Float[np.ndarray, " queries"],
    scores_by_clip: Iterable[Float[np.ndarray, " queries"]],
) -> tuple[Ranks, Ranks]:
    """Returns the rank of each query's clip, and that of each clip's best query, counting from 1.

    Only the clip that a query was written for is right, and a wrong answer wins every tie. The
    scores come one clip at a time, since a large set's would not fit in memory together.

    Args:
        clip_of: The number of each query's clip. Every clip has at least one query.
        own_scores: The score of each query with its own clip.
        scores_by_clip: For each clip in turn, the score of every query with it.
    """
    text_to_video, video_to_text = np.ones(len(clip_of), int), []
    for clip, scores in enumerate(scores_by_clip):
        is_other = clip_of != clip
        text_to_video += is_other & (scores >= own_scores - TIE)
        best = own_scores[~is_other].max()
        video_to_text.append(1 + np.count_nonzero(is_other & (scores >= best - TIE)))
    return text_to_video, np.array(video_to_text)


def recall_scores(ranks: Ranks) -> dict[str, float]:
    """Returns the percentage of the ranks that are within each k, and their median and mean."""
    recalls = {f"recall_at_{k}": 100 * int((ranks <= k).sum()) / len(ranks) for k in RECALL_AT}
    return recalls | {"median_rank": float(np.median(ranks)), "mean_rank": float(np.mean(ranks))}
