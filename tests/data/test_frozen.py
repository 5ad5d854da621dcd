"""A frozen backbone's features: each frame is encoded once, and training may add noise."""

import contextlib

import jax
import numpy as np
import pytest

from capera_jax.config.reading import read_settings
from capera_jax.data.family_data import split_layout
from capera_jax.data.preparation import open_experiment
from capera_jax.models.frozen import FrozenBackbone
from capera_jax.models.siglip.model import Siglip
from tests.support.accelerators import pretend
from tests.support.commands import CLIPS


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
def test_a_repeated_frame_is_encoded_once_and_gives_the_same_features(platform, monkeypatch):
    model = Siglip(image_size=16, patch=8, width=8, layers=1, heads=2, hidden=8)
    frames = np.random.default_rng(0).integers(256, size=(7, 16, 16, 3), dtype=np.uint8)
    clips = frames[np.array([[0, 0, 0, 0], [0, 1, 2, 3], [4, 4, 5, 5], [6, 6, 6, 0]])]
    variables = model.init(jax.random.key(0), clips)
    frozen, batches = FrozenBackbone(model, lambda: variables), []
    encode = frozen._apply
    monkeypatch.setattr(frozen, "_apply", lambda v, x: batches.append(x.shape) or encode(v, x))

    with contextlib.nullcontext() if platform == "cpu" else pretend(platform):
        features = np.stack(list(frozen(clips, per_device=[1])))
    monkeypatch.undo()
    np.testing.assert_allclose(features, model.apply(variables, clips), atol=1e-5)
    assert batches == [(4, 1, 16, 16, 3)] * 3  # Nine frames of the sixteen.
    assert list(frozen([])) == []


def test_noise_follows_the_features_spread_and_is_for_training_alone(tmp_path):
    fields = CLIPS | {"cache_dir": tmp_path, "encoder.noise": 0.5}
    family, dataset = open_experiment(read_settings("timesformer", fields))
    layout = split_layout(family, dataset, "train")
    items = list(layout.items) * 20
    plain, _ = layout.fill(items, [len(items)])
    noisy, _ = layout.fill(items, [len(items)], rng=np.random.default_rng(0))

    noise, spread = noisy - plain, np.sqrt(plain.reshape(-1, plain.shape[-1]).var(axis=0).mean())
    assert noise.std() == pytest.approx(0.5 * spread, rel=0.05)
    np.testing.assert_allclose(noise[:, 0], noise[:, 1], atol=1e-5)
    assert split_layout(family, dataset, "val").noise is None
