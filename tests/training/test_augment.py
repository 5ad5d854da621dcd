import jax
import numpy as np
import pytest

from capera_jax.annotations.records import Event
from capera_jax.data.batches import Batching, training_batches
from capera_jax.data.layouts import Clips, Item
from capera_jax.parallel.sharding import HostShard
from capera_jax.training.augment import Augmented, augment

RAMP = np.broadcast_to(np.arange(90, 154, 2, dtype=np.uint8)[:, None], (3, 32, 32, 3))


def draws(frames, count=200):
    keys = jax.random.split(jax.random.key(0), count)
    return np.asarray(jax.jit(jax.vmap(augment, (None, 0)))(frames, keys))


def test_all_frames_are_treated_alike_and_never_mirrored_or_tinted():
    clips = draws(RAMP)
    assert clips.shape[1:] == RAMP.shape
    np.testing.assert_allclose(clips, np.broadcast_to(clips[:, :1, :1, :, :1], clips.shape), 1e-5)
    assert (np.diff(clips[:, 0, 0, :, 0]) > 0).all()


def test_a_grey_clip_gets_no_border_and_up_to_a_fifth_more_or_less_light():
    clips = draws(np.full_like(RAMP, 100)).reshape(200, -1)
    assert np.ptp(clips, axis=1).max() < 0.01
    assert (clips.min(), clips.max()) == pytest.approx((80, 120), abs=1)


def test_a_crop_keeps_at_least_four_fifths_of_a_side_from_anywhere():
    frames = np.full((1, 100, 100, 3), 80, np.uint8)
    frames[:, :, 30:70] = 160
    rows = draws(frames)[:, 0, 0, :, 0]
    band = rows > (rows.min(1) + rows.max(1))[:, None] / 2
    assert (band.sum(1).min(), band.sum(1).max()) == pytest.approx((40, 50), abs=1)
    middles = band.argmax(1) + band.sum(1) / 2
    assert middles.min() < 42 and middles.max() > 58


def test_a_clips_draw_follows_the_key_and_not_the_parts_or_shards():
    @jax.jit
    def augmented(part, key):
        return Augmented(lambda model, variables, batch, key: batch.inputs)(None, None, part, key)

    def seen(seed, **layout):
        items = [Item(i, (Event(0, 1, (str(i),)),)) for i in range(6)]
        tokens = {str(i): [0] * (2 + i) for i in range(6)}
        batching = Batching(0, size=6, row_length=9, **layout)
        batch = training_batches(Clips(items, lambda item: RAMP), tokens, batching)[0]
        assert batch.inputs.dtype == np.uint8
        microbatches = [
            jax.tree.map(lambda x, i=i: x[i], batch) for i in range(batching.microbatches)
        ]
        clips = [augmented(part, jax.random.key(seed)) for part in microbatches]
        return np.concatenate([part[: 6 // len(microbatches)] for part in clips])

    plain = seen(0)
    assert len(np.unique(plain.mean(axis=(1, 2, 3, 4)))) == 6
    np.testing.assert_allclose(
        seen(0, microbatches=2, share=HostShard(4, (0, 1, 2, 3))), plain, 1e-5
    )
    assert np.abs(seen(1) - plain).max() > 5
