"""Training disturbs a video's pooled events, in the same way on any hosts."""

from dataclasses import replace

import numpy as np
import pytest

from capera_jax.annotations.records import Event
from capera_jax.data.event_noise import EventNoise
from capera_jax.data.layouts import WHOLE, Item, Videos
from capera_jax.models.dnc.pooling import LENGTH_COLUMNS, Pooling
from capera_jax.parallel.sharding import HostShard

WIDTH = 2


def pooled(features):
    """Returns events of two equal steps, each with a length of its own."""
    lengths = np.arange(len(features))[:, None].repeat(LENGTH_COLUMNS, axis=1)
    return np.hstack([features, lengths]).astype(np.float32)[:, None].repeat(2, axis=1)


def test_noise_has_its_deviation_is_shared_by_an_events_steps_and_spares_its_length():
    events = pooled(np.ones((4000, WIDTH)))
    noisy = EventNoise(deviation=3).disturbed(events, np.random.default_rng(0))
    assert noisy[..., :WIDTH].std() == pytest.approx(3, rel=0.05)
    assert (noisy[:, 0] == noisy[:, 1]).all()
    assert (noisy[..., WIDTH:] == events[..., WIDTH:]).all()


def test_a_blend_takes_up_to_its_share_from_one_other_event():
    blended = EventNoise(blend=0.6).disturbed(pooled(np.eye(500)), np.random.default_rng(0))
    shares = blended[:, 0, :500]
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-6)
    assert np.count_nonzero(shares, axis=1).max() == 2
    assert 0.4 <= shares.diagonal().min() < 0.41
    assert shares.diagonal().mean() == pytest.approx(0.7, abs=0.03)


def filled(rng, share=WHOLE):
    spans = tuple(range(n, n + 3) for n in range(50))
    items = [Item(n, (Event(0, 1, ()),) * 50, spans, event_steps=2) for n in range(4)]
    rows = np.random.default_rng(1).standard_normal((4, 60, WIDTH))
    width, noise = WIDTH + LENGTH_COLUMNS, EventNoise(1, 0.5, 0.25)
    layout = Videos(items, lambda item: rows[item.index], width, 2, Pooling(2), noise)
    return layout.fill(items, (2, 200, 100), rng=rng, share=share)[0]


def test_only_training_wipes_the_memory_and_only_where_an_event_starts():
    plain, noisy = filled(None), filled(np.random.default_rng(0))
    assert np.argwhere(plain.video_start).tolist() == [[0, 0], [0, 100], [1, 0], [1, 100]]
    assert (plain.video_start <= noisy.video_start).all()
    assert (noisy.video_start <= noisy.event_start).all()
    assert noisy.video_start.sum() / noisy.event_start.sum() == pytest.approx(0.25, abs=0.08)
    assert (noisy.features != plain.features)[..., :WIDTH].all()


def test_each_host_draws_its_part_of_the_same_noise():
    whole = filled(np.random.default_rng(0))
    parts = [filled(np.random.default_rng(0), HostShard(2, (host,))) for host in (0, 1)]
    for array, halves in zip(whole, zip(*parts, strict=True), strict=True):
        np.testing.assert_array_equal(array, np.concatenate(halves))


def test_kept_events_are_read_once_and_keep_neither_noise_nor_an_order_of_rows():
    rows, reads = np.arange(16.0).reshape(2, 4, WIDTH), []

    def read(item):
        reads.append(item.index)
        return rows[item.index]

    items = [Item(n, (Event(0, 1, ()),), (range(4),), event_steps=2) for n in range(2)]
    layout = Videos(items, read, WIDTH + LENGTH_COLUMNS, 2, Pooling(2), EventNoise(1), keep=True)
    for item in items:
        layout.event_features(item, np.random.default_rng(0))
    assert [layout.event_features(item)[0, :, 0].tolist() for item in items] == [[1, 5], [9, 13]]
    assert reads == [0, 1]
    backwards = replace(layout, row_order=lambda item, number: np.arange(4)[::-1])
    assert backwards.event_features(items[0])[0, :, 0].tolist() == [5, 1]
