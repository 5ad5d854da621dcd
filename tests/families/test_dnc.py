"""The commands on a toy DNC, over rendered stories and over supplied features."""

import json

import h5py
import numpy as np
import pytest

import capera_jax
from capera_jax.config.reading import read_settings
from capera_jax.data.event_noise import EventNoise
from capera_jax.data.family_data import split_layout
from capera_jax.data.preparation import open_experiment
from capera_jax.errors import MediaError
from capera_jax.media.sampling import Sampling
from tests.support.commands import (
    STORIES,
    TOY,
    cached,
    flags,
    for_dnc,
    on_data,
    read,
    refused,
    render,
    succeed,
    without,
)
from tests.support.opened import opened

SPANS = [[0, 20], [15, 21], [21, 40]]  # The first and the last are longer than a piece of 32 rows.
POOLED = {"memory.event_steps": 3, "memory.normalise": True, "memory.normalise_reads": True}
POOLED |= {"memory.noise": 1, "memory.blend": 0.5, "memory.wipe": 0.1, "decoder.feed_context": True}


def packed_captions(workdir):
    """The first test video and its captions, as evaluation makes them: from one packed scan."""
    model = opened(workdir)
    return model.split, model.say(*model.layout.fill(model.layout.items[:1], (1, 256, 8)))


def assert_same(captions, expected):
    assert [caption.caption for caption in captions] == [one.text for one in expected]
    assert [c.logprob for c in captions] == pytest.approx(
        [one.logprob for one in expected], abs=2e-6
    )


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """ActivityNet's layout, with one test video missing from the features."""
    folder, rng = tmp_path_factory.mktemp("activitynet"), np.random.default_rng(0)
    video = {
        "duration": 40,
        "timestamps": SPANS,
        "sentences": ["A man runs.", " He sits down.", "He leaves."],
    }
    for name, ids in (("train", range(40)), ("val_1", range(40, 44)), ("val_2", range(40, 44))):
        (folder / f"{name}.json").write_text(json.dumps({f"v_{id}": video for id in ids}))
    with h5py.File(folder / "features.hdf5", "w") as file:
        for id in range(43):
            file[f"v_{id}/c3d_features"] = rng.standard_normal((90, 7), np.float32)
    return folder


@pytest.fixture(scope="module", params=[{}, POOLED], ids=["rows", "pooled"])
def on_features(request, source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dnc")
    fields = on_data(without(for_dnc(TOY), "encoder."), source, "activitynet")
    fields |= {"cache_dir": folder / "cache"} | request.param
    result = succeed("--config=dnc", f"--workdir={folder / 'run'}", *flags(fields))
    assert "activitynet protocol" in result.out
    assert "left out: 1" in result.out
    return folder / "run"


def test_predictions_are_a_submission_that_score_reads_alike(on_features, source):
    path, scores = (
        on_features / "predictions" / "test.json",
        read(on_features / "scores" / "test.json"),
    )
    assert [event["timestamp"] for event in read(path)["results"]["v_40"]] == SPANS
    assert (scores["count"], scores["left_out"], scores["activitynet"]["count"]) == (9, 1, 3)
    command = [
        "score",
        f"--predictions={path}",
        f"--references={source / 'val_1.json'}",
        "--format=json",
    ]
    assert json.loads(succeed(*command).out)["bleu_1"] == pytest.approx(scores["bleu_1"])
    official = succeed(*command, f"--references={source / 'val_2.json'}", "--protocol=activitynet")
    # The official scorer gives the missing video 0, where `train` leaves it out.
    assert json.loads(official.out)["bleu_1"] == pytest.approx(
        scores["activitynet"]["bleu_1"] * 3 / 4
    )


def test_streamed_features_get_the_captions_of_one_packed_scan(on_features, source, tmp_path):
    split, expected = packed_captions(on_features)
    np.save(tmp_path / "v_40.npy", split.features(0))
    captioner = capera_jax.load(on_features)
    captions = captioner.caption(tmp_path / "v_40.npy", segments=source / "val_1.json")
    assert [[caption.start, caption.end] for caption in captions] == SPANS
    assert_same(captions, expected)
    forgetful = captioner.caption(
        tmp_path / "v_40.npy", segments={"duration": 40, "timestamps": SPANS[1:]}
    )
    assert abs(forgetful[0].logprob - captions[1].logprob) > 2e-6


def test_only_the_training_split_gets_noise_and_at_the_scale_of_its_features(source, tmp_path):
    fields = on_data(without(for_dnc(TOY), "encoder."), source, "activitynet") | POOLED
    fields |= {"cache_dir": tmp_path, "memory.normalise": False, "memory.event_steps": 1}
    family, dataset = open_experiment(read_settings("dnc", fields | {"memory.noise": 2}))
    train, test = (split_layout(family, dataset, split) for split in ("train", "test"))
    spread = np.mean([1 / 45, 1 / 15, 1 / 43]) ** 0.5  # An event is a mean of so many normal rows.
    assert train.noise == EventNoise(pytest.approx(2 * spread, rel=0.1), blend=0.5, wipe=0.1)
    assert test.noise is None


def test_a_model_of_features_says_that_it_needs_them(on_features, tmp_path):
    video = render(tmp_path / "a.mp4", "red")
    assert ".npy files of shape (rows, 7)" in refused("caption", f"--model={on_features}", video)
    np.save(tmp_path / "wide.npy", np.ones((4, 9)))
    assert "width 9" in refused("caption", f"--model={on_features}", tmp_path / "wide.npy")


@pytest.mark.parametrize("steps", [0, 40])  # The second is more than `caption` encodes at once.
def test_a_raw_video_gets_the_captions_of_its_cached_features(steps, tmp_path):
    fields = without(STORIES, "decoder.embedding") | {"cache_dir": tmp_path / "cache"}
    fields |= {"memory.event_steps": steps}
    fields |= {"decoder.name": "transformer", "decoder.heads": 2, "decoder.layers": 1}
    succeed("--config=dnc", f"--workdir={tmp_path / 'run'}", *flags(fields))
    split, expected = packed_captions(tmp_path / "run")
    (tmp_path / "story.mp4").write_bytes(split.media(0))
    spans = [(event.start, event.end) for event in split.examples[0].events]
    captioner = capera_jax.load(tmp_path / "run")
    assert_same(captioner.caption(tmp_path / "story.mp4", segments=spans), expected)
    by_windows = captioner.caption(tmp_path / "story.mp4", window=2)
    assert (by_windows[0].start, by_windows[-1].end) == (0, spans[-1][1])
    assert by_windows[-1].caption == expected[-1][0]


def test_damage_that_shows_only_in_the_backbone_is_listed_or_skipped(tmp_path, monkeypatch):
    windows, damaged = Sampling.windows, {"train_00001.mp4", "train_00007.mp4"}

    def failing(sampling, video, rows):
        if video.name in damaged:
            raise MediaError(f"{video.name}: damaged.")
        return windows(sampling, video, rows)

    monkeypatch.setattr(Sampling, "windows", failing)
    command = ["prepare", "--config=dnc", *flags(STORIES | {"cache_dir": tmp_path})]
    message = refused(*command)
    assert all(name in message for name in damaged)
    assert len(cached(tmp_path)) == 10
    assert "2 videos left out" in succeed(*command, "--config.data.skip_bad=True").out
