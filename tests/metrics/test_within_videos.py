"""Scores by an event's position and the repetition within a video, against worked examples."""

import numpy as np
import pytest

from capera_jax.metrics.positions import by_position
from capera_jax.metrics.repetition import repetition


def test_r_at_4_is_the_mean_share_of_repeated_4_grams_within_sentences():
    # The first video has 3 + 2 + 0 4-grams, of which "a man rides a" comes twice.
    first = ["A man rides a brown horse.", "a man rides a bike", "he stops"]
    assert repetition([first, ["a man rides a bike"]]) == pytest.approx(
        {"r_at_4": 100 * (1 / 5 + 0) / 2, "captions": 0}
    )
    assert repetition([["go on go on go on"]])["r_at_4"] == pytest.approx(100 / 3)


def test_captions_too_short_for_r_at_4_still_count_as_repeated():
    videos = [["cut tomato", "Cut tomato.", "add oil", "cut tomato"], ["add oil", ""]]
    assert repetition(videos) == {"r_at_4": 0, "captions": 25}


def test_late_positions_are_grouped_and_all_average_to_the_whole():
    videos = ["long"] * 12 + ["short"] * 2
    ciders = np.array([*range(1, 13), 101, 202], float)
    groups = by_position(videos, {"cider": ciders, "blind": -ciders})
    assert [(g["first"], g["last"], g["count"], g["cider"]) for g in groups] == [
        (1, 1, 2, 51),
        (2, 2, 2, 102),
        (3, 3, 1, 3),
        (4, 4, 1, 4),
        (5, 5, 1, 5),
        (6, 10, 5, 8),
        (11, 12, 2, 11.5),
    ]
    assert sum(g["count"] * g["blind"] for g in groups) == -ciders.sum()
