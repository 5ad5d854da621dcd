"""The commands on toy models that find their events."""

import json
from collections import defaultdict

import h5py
import numpy as np
import pytest

import capera_jax
from capera_jax.config.reading import read_settings
from capera_jax.data.batches import Batching, training_batches
from capera_jax.data.family_data import localiser_videos, split_layout
from capera_jax.data.preparation import open_experiment
from capera_jax.errors import MediaError
from capera_jax.media.sampling import Sampling
from tests.support.commands import (
    CLIPS,
    STORIES,
    TOY,
    flags,
    for_dnc,
    logged,
    on_data,
    parameters,
    read,
    refused,
    render,
    succeed,
    without,
)
from tests.support.opened import opened

LOCALISER = {"localiser.enabled": True, "localiser.cells": 12, "localiser.width": 8}
LOCALISER |= {"localiser.layers": 2, "localiser.density": 4}
STORY_CLIPS = CLIPS | {"data.scene": "stories", "data.fps": 4, "data.stride": 2}
SENTENCES = ["A man <b>runs</b>.", "He sits down.", "He leaves."]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """ActivityNet's layout. Each video has its own number of rows, and one to three events."""
    folder, rng = tmp_path_factory.mktemp("activitynet"), np.random.default_rng(0)

    def video(id):
        spans = [[0, 20], [15, 21], [21, 40]][: 1 + id % 3]
        return {"duration": 40, "timestamps": spans, "sentences": SENTENCES[: len(spans)]}

    for name, ids in (("train", range(20)), ("val_1", range(20, 24))):
        (folder / f"{name}.json").write_text(json.dumps({f"v_{id}": video(id) for id in ids}))
    with h5py.File(folder / "features.hdf5", "w") as file:
        for id in range(23):
            file[f"v_{id}/c3d_features"] = rng.standard_normal((2 * id + 1, 7), np.float32) + 5
    fields = on_data(without(TOY, "encoder."), folder, "activitynet") | {"data.validation": False}
    return fields | LOCALISER | {"cache_dir": tmp_path_factory.mktemp("cache")}


def train(config, workdir, fields):
    succeed(f"--config={config}", f"--workdir={workdir}", *flags(fields))
    return workdir


@pytest.fixture(scope="module")
def dnc(data, tmp_path_factory):
    return train("dnc", tmp_path_factory.mktemp("dnc"), for_dnc(data))


@pytest.fixture(scope="module")
def clips(data, tmp_path_factory):
    return train("timesformer", tmp_path_factory.mktemp("clips"), data | {"decoder.layers": 1})


def submitted(workdir, id):
    return read(workdir / "predictions" / "test_dense.json")["results"][id]


def assert_same(captions, events):
    assert len(events) > 1
    assert [caption.caption for caption in captions] == [event["sentence"] for event in events]
    spans = [event["timestamp"] for event in events]
    np.testing.assert_allclose([(c.start, c.end) for c in captions], spans, atol=1e-3)


@pytest.mark.parametrize("family", ["dnc", "clips"])
def test_caption_finds_and_says_what_evaluation_does(family, data, request):
    workdir = request.getfixturevalue(family)
    with h5py.File(data["data.source"] / "features.hdf5") as file:
        rows = file["v_21/c3d_features"][:]
    stated = capera_jax.load(workdir).caption(rows, segments={"duration": 40})
    assert_same(stated, submitted(workdir, "v_21"))
    captioner = capera_jax.load(workdir, overrides={"data.fps": len(rows) / 40, "data.stride": 1})
    assert_same(captioner.caption(rows), submitted(workdir, "v_21"))
    assert [(c.start, c.end) for c in captioner.caption(rows, window=0)] == [(0, 40)]


def test_the_submission_scores_as_train_says(dnc, data, tmp_path):
    scores = read(dnc / "scores" / "test.json")
    references = read(data["data.source"] / "val_1.json")
    del references["v_23"]  # It has no features.
    path = dnc / "predictions" / "test_dense.json"
    (tmp_path / "val.json").write_text(json.dumps(references))
    official = capera_jax.score(path, tmp_path / "val.json", protocol="activitynet")
    assert official == scores["dense"] | {"protocol": "activitynet"}
    assert read(path)["left_out"] == ["v_23"]
    assert "f1" not in scores["activitynet"] and scores["dense"]["f1"] < 100


def test_the_blind_baseline_is_equal_windows(dnc):
    # Two halves. The first matches at every threshold, and the second wherever [21, 40] is true.
    blind = read(dnc / "scores" / "test.json")["blind"]["dense"]
    assert (blind["events"], blind["precision"]) == (6, pytest.approx(100 * 4 / 6))


def test_the_report_draws_found_events_under_true_ones(dnc):
    page = (dnc / "report.html").read_text()
    section = page[page.index('id="found"') : page.index('id="curves"')]
    found = sum(len(submitted(dnc, f"v_{id}")) for id in (20, 21, 22))
    assert (section.count("-true-"), section.count('href="#found-')) == (2 * 6, 6 + found)
    assert "<b>runs" not in section and "Localiser&#39;s loss" in page


def test_the_localiser_is_trained_and_leaves_the_captioner_alone(dnc, data, tmp_path):
    fields = for_dnc(data) | {"train.clip_norm": 0}
    joint = train("dnc", tmp_path / "joint", fields | {"train.accumulate": 2})
    alone = train("dnc", tmp_path / "alone", without(fields, "localiser."))
    assert logged(joint) == pytest.approx(logged(alone), rel=1e-4)
    assert logged(joint, "localiser_loss")[0] == pytest.approx(logged(dnc, "localiser_loss")[0])
    before, after = (parameters(joint, step)["params"]["localiser"] for step in (2, 4))
    assert (before["features"]["kernel"] != after["features"]["kernel"]).all()
    assert "dense" not in read(alone / "scores" / "test.json")


def test_the_localiser_may_take_fewer_videos_than_the_captioner(data, tmp_path):
    fields = for_dnc(data) | {"localiser.batch_size": 1}
    family, dataset = open_experiment(read_settings("dnc", fields))
    tokens = defaultdict(lambda: (0, 1))
    layout, videos = (make(family, dataset, "train") for make in (split_layout, localiser_videos))
    batch = training_batches(layout, tokens, Batching(0, 4, 8, microbatches=2), videos)[0]
    assert (batch.inputs.video_start.sum(), np.count_nonzero(batch.timelines.cells)) == (4, 1)
    run = train("dnc", tmp_path, fields | {"train.accumulate": 2})
    assert np.isfinite(logged(run, "localiser_loss")).all()


def test_the_constants_are_the_training_videos(dnc):
    constants = parameters(dnc)["constants"]["localiser"]
    assert constants["longest"] == 40
    assert constants["centre"]["mean"] == pytest.approx([5] * 7, abs=0.2)


def test_an_export_finds_events_in_a_long_file_and_takes_a_density(dnc, tmp_path):
    capera_jax.export(dnc, tmp_path, overrides={"data.fps": 1, "data.stride": 1})
    rows = np.random.default_rng(0).standard_normal((40, 7)) + 5
    once, thrice = (capera_jax.load(tmp_path).caption(np.tile(rows, (n, 1))) for n in (1, 3))
    expected = [(c.start + 40 * n, c.end + 40 * n) for n in range(3) for c in once]
    np.testing.assert_allclose([(c.start, c.end) for c in thrice], expected, atol=2e-3)
    sparse = capera_jax.load(tmp_path, overrides={"localiser.density": 0.01})
    assert len(sparse.caption(rows)) == len(sparse.caption(rows[0])) == 1


def test_a_localiser_is_taken_off_a_captioner_and_added_again(dnc, data, tmp_path):
    fields = for_dnc(data) | {"train.learning_rate": 1e-12, "train.score_test": False}
    off = train("dnc", tmp_path / "off", without(fields, "localiser.") | {"train.start_from": dnc})
    on = parameters(train("dnc", tmp_path / "on", fields | {"train.start_from": off}))
    kernels = (v["params"]["encoder"]["input_kernel"] for v in (on, parameters(dnc)))
    np.testing.assert_allclose(*kernels, atol=1e-8)
    assert on["constants"]["localiser"]["longest"] == 40


def test_evaluate_replaces_its_own_submission_and_no_other(dnc, tmp_path):
    command = ["evaluate", f"--model={dnc}", f"--output={tmp_path}"]
    (path := tmp_path / "predictions" / "test_dense.json").parent.mkdir()
    path.write_text("mine")
    assert "test_dense.json" in refused(*command)
    path.unlink()
    assert "found events" in succeed(*command).out
    succeed(*command)
    assert read(path) == read(dnc / "predictions" / "test_dense.json")


@pytest.mark.parametrize(
    ("config", "fields"), [("timesformer", {"encoder.frozen": False}), ("text_only", {})]
)
def test_a_model_that_has_no_features_of_video_is_refused(config, fields):
    assert "localiser" in refused("prepare", f"--config={config}", *flags(LOCALISER | fields))


@pytest.mark.parametrize(("config", "fields"), [("dnc", STORIES), ("timesformer", STORY_CLIPS)])
def test_a_raw_video_gets_the_events_of_its_cached_features(config, fields, tmp_path, monkeypatch):
    fields = fields | LOCALISER | {"cache_dir": tmp_path / "cache"}
    run = train(config, tmp_path / "run", fields)
    split = opened(run).split
    (video := tmp_path / "story.mp4").write_bytes(split.media(0))
    windows, decoded = Sampling.windows, []

    def counted(sampling, footage, rows):
        decoded.extend(rows)
        return windows(sampling, footage, rows)

    monkeypatch.setattr(Sampling, "windows", counted)
    captioner = capera_jax.load(run)
    assert_same(captioner.caption(video), submitted(run, split.examples[0].id))
    assert decoded == list(range(round(2 * split.examples[0].duration)))
    assert [(c.start, c.end) for c in captioner.caption(np.zeros((8, 8, 3), np.uint8))] == [(0, 0)]


@pytest.mark.parametrize(("config", "fields"), [("timesformer", CLIPS), ("dnc", STORIES)])
def test_any_model_finds_cuts_when_asked_and_only_then(config, fields, tmp_path):
    fields = fields | {"cache_dir": tmp_path / "cache", "train.score_test": False}
    run = train(config, tmp_path / "run", fields)
    scenes = np.random.default_rng(0).integers(0, 256, (7, 4, 4, 3), np.uint8)
    frames, captioner = scenes.repeat([3, 5, 4, 3, 6, 3, 4], axis=0), capera_jax.load(run)
    found = captioner.caption(frames, segments="auto", fps=2.5)
    assert [c.end for c in found] == pytest.approx([1.2, 3.2, 4.8, 6, 8.4, 9.6, 11.2])
    listed = captioner.caption(frames, segments=[(c.start, c.end) for c in found], fps=2.5)
    assert [c.logprob for c in found] == pytest.approx([c.logprob for c in listed], abs=1e-5)
    assert len(captioner.candidates(frames, fps=2.5)) <= 2

    video = render(tmp_path / "a.mp4", "red", seconds=6)
    command = ["caption", f"--model={run}", video, "--segments=auto", "--format=json"]
    rows = json.loads(succeed(*command, "--config.decode.longest_event=2").out)
    assert [row["end"] for row in rows] == [2, 4, 6]


@pytest.mark.parametrize("reader", ["windows", "clip"])
def test_a_video_that_only_one_reader_fails_on_is_scored_nowhere(reader, tmp_path, monkeypatch):
    sound = getattr(Sampling, reader)

    def failing(sampling, video, *where):
        if video.name == "test_00001.mp4":
            raise MediaError(f"{video.name}: damaged.")
        return sound(sampling, video, *where)

    monkeypatch.setattr(Sampling, reader, failing)
    fields = {"cache_dir": tmp_path / "cache", "data.skip_bad": True, "data.examples": 16}
    run = train("timesformer", tmp_path / "run", STORY_CLIPS | LOCALISER | fields)
    for name in ("test.json", "test_dense.json"):
        submission = read(run / "predictions" / name)
        assert [*submission["results"], *submission["left_out"]] == [
            "test_00000.mp4",
            "test_00001.mp4",
        ]
    scores = read(run / "scores" / "test.json")
    rows = scores["activitynet"], scores["dense"], scores["blind"]["dense"]
    assert [row["count"] for row in rows] == [1, 1, 1]
