"""An event's rows become a few steps, each with a code for the length."""

import numpy as np
import pytest

from capera_jax.models.dnc.pooling import LENGTH_COLUMNS, Pooling, length_code


@pytest.mark.parametrize(("count", "steps"), [(1, 1), (1, 4), (3, 4), (7, 3), (70, 1), (70, 4)])
def test_each_step_is_the_mean_of_an_equal_part_however_the_rows_arrive(count, steps):
    rows = np.random.default_rng(0).standard_normal((count, 5)).astype(np.float16)
    # Repeated `steps` times each, the rows divide evenly.
    expected = rows.astype(float).repeat(steps, axis=0).reshape(steps, count, 5).mean(axis=1)
    for pieces in ([rows], np.split(rows, range(2, count, 2))):
        pooled = Pooling(steps)(pieces, count)
        assert (pooled.shape, pooled.dtype) == ((steps, 5 + LENGTH_COLUMNS), np.float32)
        np.testing.assert_allclose(pooled[:, :5], expected, atol=1e-6)
        assert (pooled[:, 5:] == length_code(count)).all()


def test_rows_are_normalised_before_they_are_averaged():
    rows = np.array([[300, 300], [0.5, -0.5], [0, 0]], np.float16)
    pooled = Pooling(1, normalise=True)([rows], 3)
    np.testing.assert_allclose(pooled[0, :2], [2 / 3, 0], atol=1e-6)


def test_the_code_of_a_length_changes_sign_at_its_power_of_two():
    assert np.sign(length_code(8)).tolist() == [1, 1, 1, 0, *[-1] * 8]
    assert (np.diff([length_code(n) for n in (1, 2, 3, 100, 2000)], axis=0) >= 0).all()
