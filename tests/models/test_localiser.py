import itertools

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from scipy import stats

from capera_jax.models.localiser.model import RANK, Localiser, Timelines, log_rates, poisson_loss


def timelines(features, cells, events):
    videos = len(features)
    return Timelines(features, np.array(cells), np.full(videos, 1.5), events, np.arange(videos))


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_a_spans_rate_is_the_sum_of_its_terms():
    boundaries = noise(1, 7, 7 + 2 * RANK)
    found = log_rates(boundaries, timelines(noise(1, 6, 1), [5], None))[0]
    for i, j in itertools.product(range(7), repeat=2):
        if not i < j <= 5:
            assert np.exp(found[i, j]) == 0
            continue
        level, slope, curve = boundaries[0, i, :3] + boundaries[0, j, 3:6]
        length = np.log((j - i) * 1.5) - 2
        crossed = np.logaddexp(boundaries[0, i + 1 : j, 6] - 3, 0).sum()
        together = boundaries[0, i, 7:-RANK] @ boundaries[0, j, -RANK:] / RANK**0.5
        expected = level + slope * length + (curve - 1) * length**2 / 4 - crossed + together
        assert found[i, j] == pytest.approx(expected - np.log(5) - 2, abs=1e-5)


def test_the_loss_is_that_of_poisson_counts():
    rates, counts = noise(1, 5, 5), np.zeros((1, 5, 5))
    counts[0, 0, 4] = counts[0, 1, 3] = 1
    events = np.array([[(0, 4), (1, 3), (0, 0)]])
    expected = -stats.poisson.logpmf(counts, np.exp(rates)).sum()
    assert poisson_loss(rates, timelines(noise(1, 4, 1), [4], events)) == pytest.approx(expected)


def test_padding_and_other_videos_change_no_rate():
    model, features = Localiser(8, 4), noise(2, 12, 3)
    together, alone = timelines(features, [7, 12], None), timelines(features[:1, :7], [7], None)
    variables = jax.jit(model.init)(jax.random.key(0), alone)
    apply = jax.jit(model.apply)
    np.testing.assert_allclose(
        apply(variables, together)[0, :8, :8], apply(variables, alone)[0], 1e-5
    )


def test_it_learns_a_varying_number_of_events_that_overlap():
    """Each of three channels is on during an event of its own, if it has one."""
    rng, model, optimizer = np.random.default_rng(0), Localiser(32, 3, 0, 0), optax.adam(5e-3)

    def videos():
        ends = np.sort(rng.permuted(np.tile(np.arange(9), (32, 3, 1)), axis=-1)[..., :2])
        events = ends * (rng.random((32, 3, 1)) < 0.7)
        cells = np.arange(8)[:, None]
        on = (events[:, None, :, 0] <= cells) & (cells < events[:, None, :, 1])
        return timelines(on.astype(np.float32), [8] * 32, events)

    @jax.jit
    def step(params, state, batch):
        def loss(params):
            return poisson_loss(model.apply(variables | {"params": params}, batch), batch)

        updates, state = optimizer.update(jax.grad(loss)(params), state)
        return optax.apply_updates(params, updates), state

    variables = nn.unbox(jax.jit(model.init)(jax.random.key(0), videos()))
    params, state = variables["params"], optimizer.init(variables["params"])
    for _ in range(500):
        params, state = step(params, state, videos())
    unseen = videos()
    rates = model.apply(variables | {"params": params}, unseen, method="rates")
    right = [
        {*map(tuple, np.argwhere(own > 0.5))} == {*map(tuple, events)} - {(0, 0)}
        for own, events in zip(rates, unseen.events, strict=True)
    ]
    assert np.mean(right) >= 0.75
