"""The segmentation of a signal, against trying every partition."""

import itertools

import numpy as np
import pytest

from capera_jax.media.changes import optimal_partition


def brute_force(signal, penalty, shortest):
    def cost(cuts):
        pieces = np.split(signal, cuts)
        if min(map(len, pieces)) < shortest:
            return np.inf
        return sum(len(piece) * piece.var(axis=0).sum() + penalty for piece in pieces)

    places = range(shortest, len(signal) - shortest + 1)
    counts = range(len(signal) // shortest)
    return min((list(cuts) for n in counts for cuts in itertools.combinations(places, n)), key=cost)


@pytest.mark.parametrize(("count", "shortest"), [(7, 1), (11, 2), (12, 3), (14, 4)])
def test_the_partition_is_the_cheapest_of_all(count, shortest):
    rng = np.random.default_rng(count)
    numbers_of_cuts = set()
    for penalty in np.geomspace(0.05, 200, 12):
        signal = rng.standard_normal((count, 3)).cumsum(axis=0)
        cuts = optimal_partition(signal, penalty, shortest)
        assert cuts == brute_force(signal, penalty, shortest)
        numbers_of_cuts.add(len(cuts))
    assert numbers_of_cuts >= {0, 1, 2}
