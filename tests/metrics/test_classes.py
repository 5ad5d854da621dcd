"""CIDEr-D by class, against sums worked out by hand."""

import numpy as np
import pytest

from capera_jax.metrics.classes import by_class


def test_each_class_counts_once_in_the_mean_and_unlabelled_captions_not_at_all():
    labels = [["fire"], ["fire"], ["fire", "flood"], [], ["boat"]]
    ciders = {"cider": np.array([10, 20, 60, 500, 0]), "blind": np.array([1, 2, 3, 4, 7])}
    assert by_class(labels, ciders) == {
        "classes": [
            {"label": "flood", "count": 1, "cider": 60, "blind": 3},
            {"label": "fire", "count": 3, "cider": 30, "blind": 2},
            {"label": "boat", "count": 1, "cider": 0, "blind": 7},
            {"label": None, "count": 1, "cider": 500, "blind": 4},
        ],
        "class_mean": {"classes": 3, "cider": 30, "blind": 4},
    }


@pytest.mark.parametrize("labels", [[[], []], [["fire"], ["fire"]]])
def test_one_class_or_none_gives_no_breakdown(labels):
    assert by_class(labels, {"cider": np.ones(2)}) == {}
