"""The SigLIP configs on photos and on captions alone, with tiny towers of random weights."""

import json

import jax
import numpy as np
import pytest
from scipy.special import softmax

import capera_jax
from capera_jax.data.family_data import noisy
from capera_jax.models.text_only.model import TextOnlyEncoder
from tests.support.commands import flags, parameters, read, refused, succeed
from tests.support.opened import opened
from tests.support.siglip_files import COLOURS, write_photos, write_siglip


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    fields = {"encoder.weights": write_siglip(tmp_path_factory.mktemp("siglip"))}
    fields |= {"cache_dir": tmp_path_factory.mktemp("cache"), "decode.max_length": 5}
    fields |= {"decoder.width": 32, "decoder.layers": 1, "decode.consensus": 0}
    fields |= {"train.steps": 80, "train.batch_size": 8, "train.shapes": 1}
    fields |= {"train.learning_rate": 1e-2, "train.warmup_steps": 0, "self_critical.steps": 0}
    return flags(fields)


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


def test_photos_are_learnt_from_centred_features(toy, photos, tmp_path):
    run = tmp_path / "run"
    succeed("--config=ucm", *toy, f"--config.data.source={photos}", f"--workdir={run}")
    said = capera_jax.load(run).caption([photos / f"test-{colour}.png" for colour in COLOURS])
    assert [caption.caption for caption in said] == [f"a {colour} field" for colour in COLOURS]
    layout = opened(run, "train").layout
    centre = parameters(run)["constants"]["encoder"]["centre"]
    centred = (np.stack([*map(layout.read, layout.items)]) - centre["mean"]) / centre["deviation"]
    np.testing.assert_allclose(centred.mean(axis=0), 0, atol=1e-4)
    assert centred.std() == pytest.approx(1, abs=1e-4)


def test_text_only_opens_no_training_photo_and_rebuilds_captions(toy, photos, tmp_path):
    for colour in COLOURS:
        (photos / f"train-{colour}.png").write_text("not a photo")
    run, fields = tmp_path / "run", flags({"data.source": photos, "text_only.noise": 0.02})
    succeed("--config=ucm_text_only", *toy, *fields, f"--workdir={run}")
    assert read(run / "scores/test.json")["count"] == 4
    # A frame that lay just where a caption does would get that caption.
    model = opened(run, overrides={"text_only.temperature": 1e-5})
    frames = np.asarray(model.variables["constants"]["encoder"]["captions"])[:, None]
    said = [one.text for one in model.say(frames)]
    assert sorted(said) == sorted(f"a {colour} field" for colour in COLOURS)
    assert "no training video" in refused("evaluate", f"--model={run}", "--split=train")


def test_text_only_needs_just_the_capera_caption_files(toy, photos, tmp_path):
    clips = [
        {"video_id": f"Fire_{n:03}.mp4", "annotation": {"English_caption": [f"a {colour} fire"]}}
        for n, colour in enumerate(COLOURS, 1)
    ]
    for split in ("train", "test"):
        (tmp_path / f"CapERA_DATASET_{split}.json").write_text(json.dumps({"ERA_caption": clips}))
    run = tmp_path / "run"
    succeed("--config=text_only", *toy, f"--config.data.source={tmp_path}", f"--workdir={run}")
    assert succeed("caption", f"--model={run}", photos / "test-red.png").out.endswith(" fire\n")
    capera_jax.export(run, tmp_path / "model")
    assert "an embedding of every training caption" in (tmp_path / "model/README.md").read_text()


def test_the_captions_features_serve_every_frame_count(toy, photos, tmp_path):
    command = ["prepare", "--config=ucm_text_only", *toy, f"--config.data.source={photos}"]
    command.append(f"--config.cache_dir={tmp_path / 'cache'}")
    assert "the captions: 0 cached, 1 to compute" in succeed(*command).err
    with_more_frames = succeed(*command, "--config.data.frames=3").err
    assert "the captions: 1 cached, 0 to compute" in with_more_frames
    assert "test: 0 cached, 4 to compute" in with_more_frames


def test_a_clip_becomes_a_softmax_weighted_mean_of_the_captions():
    def unit(x):
        return x / np.linalg.norm(x, axis=-1, keepdims=True)

    rng = np.random.default_rng(0)
    known, frames = unit(rng.standard_normal((7, 5))), rng.standard_normal((2, 3, 5))
    constants = {"captions": known, "centre": {"mean": known[0], "deviation": 0.5}}
    found, _ = jax.jit(TextOnlyEncoder(7, 0.2).apply)({"constants": constants}, frames, None)
    weights = softmax(unit(unit(frames).mean(axis=1)) @ known.T / 0.2, axis=-1)
    np.testing.assert_allclose(found[:, 0], 2 * (unit(weights @ known) - known[0]), atol=1e-5)


def test_the_noise_has_the_length_that_is_asked_for():
    noise = noisy(0.3, np.zeros((1, 10_000), np.float32), np.random.default_rng(0))
    assert np.linalg.norm(noise) == pytest.approx(0.3, rel=0.03)
