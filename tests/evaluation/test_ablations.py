"""The ablations change a model's inputs as they claim to, and `evaluate` reports on them."""

import itertools
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import capera_jax
from capera_jax import InputError, families
from capera_jax.annotations.records import Event, Example
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import read_settings
from capera_jax.data.batches import evaluation_batches
from capera_jax.data.datasets import Dataset
from capera_jax.data.family_data import split_layout
from capera_jax.data.frame_orders import FrameOrder
from capera_jax.data.layouts import WHOLE, Videos, video_items
from capera_jax.data.preparation import open_experiment
from capera_jax.evaluation.ablations import ablated_layout, applicable
from capera_jax.evaluation.result_files import ResultFiles
from capera_jax.media.video import Video
from capera_jax.metrics import meteor
from capera_jax.models.dnc.pooling import LENGTH_COLUMNS, Pooling
from capera_jax.parallel.sharding import HostShard
from tests.evaluation.test_pages import parse
from tests.support.commands import (
    CLIPS,
    MAXVIT,
    TOY,
    cached,
    flags,
    for_dnc,
    on_data,
    read,
    refused,
    sizes,
    split_of,
    succeed,
    without,
)
from tests.support.opened import opened
from tests.support.siglip_files import write_photos, write_siglip
from tests.support.smolvlm_files import write_smolvlm

RENDERED = {"data.name": "synthetic", "data.examples": 12, "data.frames": 4}
CLIP_MODELS = {
    "frozen": lambda _: ("timesformer", CLIPS),
    "fine-tuned": lambda _: ("timesformer", CLIPS | {"encoder.frozen": False}),
    "per-frame": lambda _: ("maxvit", TOY | sizes(MAXVIT)),
    "text-only": lambda path: ("text_only", {"encoder.weights": write_siglip(path / "siglip")}),
    "vlm": lambda path: ("smolvlm", {"encoder.weights": write_smolvlm(path / "smolvlm")}),
}
STEPS = ["wash the leaves", "cut the leaves", "add the oil", "mix it all"]


@pytest.fixture(autouse=True)
def without_java(monkeypatch):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)


def test_a_shuffle_is_any_order_but_the_true_one_and_depends_on_the_footage_alone():
    shuffle, event = FrameOrder(frozen=False), Event(0, 5, ())
    videos = [Example("", f"digest {number}", 5, ()) for number in range(1000)]
    counts = Counter(tuple(shuffle(video, event, 3).tolist()) for video in videos)
    assert counts.keys() == set(itertools.permutations(range(3))) - {(0, 1, 2)}
    assert min(counts.values()) > 150
    assert {tuple(shuffle(video, event, 2)) for video in videos} == {(1, 0)}
    assert shuffle(videos[0], event, 1).tolist() == [0]
    renamed = replace(videos[0], id="another name")
    assert shuffle(renamed, event, 30).tolist() == shuffle(videos[0], event, 30).tolist()


@pytest.mark.parametrize("model", CLIP_MODELS)
def test_a_clip_model_gets_what_its_backbone_makes_of_the_changed_frames(model, tmp_path):
    config, fields = CLIP_MODELS[model](tmp_path)
    fields = fields | RENDERED | {"cache_dir": tmp_path / "cache", "dtype": "float32"}
    family, dataset = open_experiment(read_settings(config, fields), Provenance())
    inputs, split = family.components.inputs, dataset.splits["test"]
    plain = split_layout(family, dataset, "test")
    item, entries = plain.items[1], len(cached(tmp_path / "cache"))
    [event] = item.events
    with Video(split.media(item.index), "") as video:
        frames = inputs.sampling.clip(video, event.start, event.end)
    order = FrameOrder(frozen=False)(split.examples[item.index], event, 4)
    still, shuffled, unchanged = inputs.encode_clips([frames[[2] * 4], frames[order], frames])

    for name, expected in (("frozen", still), ("shuffled", shuffled)):
        ablated = ablated_layout(name, plain, family, dataset, "test").read(item)
        np.testing.assert_allclose(ablated, expected, atol=1e-5)
        assert not np.allclose(ablated, unchanged, atol=1e-5)
    np.testing.assert_allclose(
        split_layout(family, dataset, "test").read(item), unchanged, atol=1e-5
    )
    # Only a frozen backbone that mixes the frames has to encode them again.
    assert len(cached(tmp_path / "cache")) == entries * (3 if model == "frozen" else 1)


def rows_of_each_event(name, batch_size, shares):
    """Returns the numbers of the rows that the encoder gets. Each video's events overlap."""
    events = tuple(Event(*span, ("",)) for span in [(0, 5), (3, 9), (9, 10)])
    examples = [Example(f"v{n}", "", 10, events[: 1 + n % 3]) for n in range(5)]
    rows = np.arange(10.0)[:, None]
    layout = Videos(video_items(examples, [10] * 5), lambda item: rows, 1, 2)
    dataset = Dataset("", "", {"test": split_of(examples)}, {}, 1, {}, None)
    if name:
        family = families.choose(read_settings("dnc"))
        layout = ablated_layout(name, layout, family, dataset, "test")
    seen = []
    for parts in zip(*(evaluation_batches(layout, batch_size, s) for s in shares), strict=True):
        lanes = type(parts[0][0])(*map(np.concatenate, zip(*(p[0] for p in parts), strict=True)))
        for lane, slot in (divmod(place, lanes.ends.shape[1]) for place in parts[0][1]):
            start = np.flatnonzero(lanes.event_start[lane])[slot]
            seen.append(lanes.features[lane, start : lanes.ends[lane, slot] + 1, 0].tolist())
    assert rows.ravel().tolist() == list(range(10))
    return seen


def test_a_pooled_event_is_frozen_before_its_rows_are_averaged():
    example = Example("v", "", 6, (Event(0, 6, ("",)),))
    items = [replace(item, event_steps=2) for item in video_items([example], [6])]
    layout = Videos(items, lambda item: np.arange(6.0)[:, None], 1 + LENGTH_COLUMNS, 1, Pooling(2))
    dataset = Dataset("", "", {"test": split_of([example])}, {}, 1, {}, None)
    frozen = ablated_layout(
        "frozen", layout, families.choose(read_settings("dnc")), dataset, "test"
    )
    assert layout.event_features(items[0])[0][:, 0] == pytest.approx([1, 4])
    assert frozen.event_features(items[0])[0][:, 0] == pytest.approx([3, 3])


def test_rows_change_within_each_event_whatever_the_batches_and_hosts():
    plain, frozen, shuffled = (
        rows_of_each_event(name, 5, [WHOLE]) for name in ("", "frozen", "shuffled")
    )
    assert frozen[3:6] == [[2] * 5, [6] * 6, [9]]
    assert [sorted(rows) for rows in shuffled] == plain
    assert all(ours != true for ours, true in zip(shuffled, plain, strict=True) if len(true) > 1)
    two_hosts = [HostShard(2, (0,)), HostShard(2, (1,))]
    assert rows_of_each_event("shuffled", 3, two_hosts) == shuffled
    assert rows_of_each_event("shuffled", 1, [WHOLE]) == shuffled


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    """Videos of four steps in a fixed order, whose features say nothing of the step."""
    folder, rng = tmp_path_factory.mktemp("recipes"), np.random.default_rng(0)
    video = {"duration": 8, "timestamps": [[n, n + 2] for n in range(0, 8, 2)], "sentences": STEPS}
    (folder / "features").mkdir()
    for name, ids in (("train", range(8)), ("val_1", range(8, 14))):
        (folder / f"{name}.json").write_text(json.dumps({f"v_{id}": video for id in ids}))
        for id in ids:
            np.save(folder / f"features/v_{id}.npy", 1 + rng.normal(0, 0.01, (8, 3)).astype("f4"))
    fields = on_data(without(TOY, "encoder."), folder, "activitynet") | {"data.validation": False}
    return fields | {"cache_dir": tmp_path_factory.mktemp("cache")}


@pytest.fixture(scope="module")
def dnc(recipes, tmp_path_factory):
    fields = for_dnc(recipes) | {"train.steps": 200, "train.checkpoint_every": 200}
    fields |= {"train.learning_rate": 2e-2, "memory.cross_gradients": True, "memory.dropout": 0}
    fields |= {"decoder.dropout": 0, "memory.controller": 16, "train.log_every": 50}
    fields |= {"localiser.enabled": True, "localiser.cells": 8, "localiser.width": 8}
    workdir = tmp_path_factory.mktemp("dnc")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(meteor, "find_jar", lambda: None)
        succeed("--config=dnc", f"--workdir={workdir}", *flags(fields | {"localiser.layers": 2}))
    return workdir


def test_with_its_memory_wiped_a_model_says_what_it_says_of_each_event_alone(dnc, tmp_path):
    scores = capera_jax.evaluate(dnc, output=tmp_path, ablate=["memory"])
    model, alone = opened(dnc), []
    for item in model.layout.items:
        for event, span in zip(item.events, item.spans, strict=True):
            lone = replace(item, events=(event,), spans=(span,))
            alone += [said.text for said in model.say(*model.layout.fill([lone], (1, 2, 1)))]
    saved = read(tmp_path / "predictions/test_memory.json")["results"]
    assert [row["sentence"] for video in saved.values() for row in video] == alone == STEPS[:1] * 24

    wiped = scores["ablations"]["memory"]
    assert (scores["bleu_1"], wiped["changed"]) == (pytest.approx(100), 0.75)
    assert wiped["loss"] > scores["loss"] + 0.1
    assert wiped["positions"][0]["cider"] == scores["positions"][0]["cider"]
    assert (scores["repetition"]["captions"], wiped["repetition"]["captions"]) == (0, 75)
    found, ablated = (
        [event for video in read(path)["results"].values() for event in video]
        for path in (tmp_path / f"predictions/test{n}_dense.json" for n in ("", "_memory"))
    )
    assert [event["timestamp"] for event in found] == [event["timestamp"] for event in ablated]
    assert {event["sentence"] for event in ablated} == {STEPS[0]} != {e["sentence"] for e in found}


def test_the_summary_the_report_and_compare_agree_with_the_json(dnc, recipes, tmp_path):
    out = succeed("evaluate", f"--model={dnc}", f"--output={tmp_path}", "--ablate=all").out
    scores = read(tmp_path / "scores/test.json")
    assert list(scores["ablations"]) == ["frozen", "shuffled", "memory"]
    wiped = scores["ablations"]["memory"]
    files = [f"--predictions={tmp_path}/predictions/test{n}.json" for n in ("", "_memory")]
    references = f"--references={recipes['data.source']}/val_1.json"
    compared = json.loads(succeed("compare", *files, references, "--format=json").out)["cider"]
    assert (compared["a"], compared["b"]) == pytest.approx((scores["cider"], wiped["cider"]))
    for key, value in wiped["over_plain"].items():
        assert compared[key] == pytest.approx(value, abs=1e-6)

    difference = f"{compared['difference']:+.2f}"
    assert f"Memory wiped: CIDEr-D {difference} (" in out and "75.0% of captions changed" in out
    page = parse((tmp_path / "report.html").read_text())
    row = page.one(id="ablations").all("table")[0].rows()["Memory wiped"]
    assert [*row[:2], row[-1]] == [f"{wiped['cider']:.2f}", difference, "75.0%"]
    second, ablated = scores["positions"][1], wiped["positions"][1]
    row = page.one(id="positions").rows()["2"]
    ciders = [f"{cider:.2f}" for cider in (second["cider"], second["blind"], ablated["cider"])]
    assert [*row[:3], row[-1]] == ["6", *ciders]
    assert page.one(id="repetition").rows()["Memory wiped"] == ["0.00", "75.00"]

    succeed("evaluate", f"--model={dnc}", f"--output={tmp_path}")
    left = sorted(path.name for path in (tmp_path / "predictions").iterdir())
    assert left == ["test.json", "test_dense.json"]


def test_a_clip_model_on_supplied_features_gets_the_middle_row(recipes):
    family, dataset = open_experiment(
        read_settings("timesformer", recipes | {"data.frames": 2}), Provenance()
    )
    plain = split_layout(family, dataset, "test")
    rows = np.load(recipes["data.source"] / f"features/{dataset.splits['test'].examples[0].id}.npy")
    for name, expected in (("frozen", [3, 3]), ("shuffled", [3, 2])):
        layout = ablated_layout(name, plain, family, dataset, "test")
        np.testing.assert_array_equal(layout.read(layout.items[1]), rows[expected])


def test_ablations_leave_the_plain_scores_and_other_peoples_files_alone(workdir, tmp_path):
    command = ["evaluate", f"--model={workdir}", f"--output={tmp_path}"]
    (mine := tmp_path / "predictions/test_frozen.json").parent.mkdir()
    mine.write_text("mine")
    assert "test_frozen.json" in refused(*command, "--ablate=frozen")
    succeed(*command, "--ablate=shuffled")
    assert mine.read_text() == "mine"
    mine.unlink()
    succeed(*command, "--ablate=all")
    scores = read(tmp_path / "scores/test.json")
    ablations = scores.pop("ablations")
    assert list(ablations) == ["frozen", "shuffled"]
    assert len({scores["loss"], *(row["loss"] for row in ablations.values())}) == 3
    varying = dict.fromkeys(("seconds", "meteor", "blind"))  # The shared run may have had Java.
    assert scores | varying == read(workdir / "scores/test.json") | varying


def test_predictions_that_a_failed_evaluation_kept_are_still_ours(tmp_path):
    results = ResultFiles(tmp_path, "test")
    results.keep_unscored([], {"frozen": []})
    results.keep_unscored([])
    results.check(["frozen"])
    results.write([], None, {}, None)
    assert [path.name for path in (tmp_path / "predictions").iterdir()] == ["test.json"]


def test_an_ablation_that_cannot_apply_is_refused_before_any_work(copy):
    assert "has no memory" in refused("evaluate", f"--model={copy}", "--ablate=frozen,memory")
    assert "no ablation still" in refused("evaluate", f"--model={copy}", "--ablate=still")
    assert "has no memory" in refused("evaluate", f"--model={copy}", "--ablate=memory", "--follow")
    assert not (copy / "evaluations").exists()


def test_all_means_those_that_apply_to_the_model_and_the_data(tmp_path):
    def family(config, **fields):
        return families.choose(read_settings(config, fields))

    assert applicable(["all"], family("dnc", **{"memory.context": False})) == ["frozen", "shuffled"]
    assert applicable(["all"], family("salads")) == ["frozen", "memory"]
    assert applicable(["all"], family("dnc_packed")) == ["frozen", "shuffled", "memory"]
    assert applicable(["all"], family("text_only")) == ["frozen"]
    with pytest.raises(InputError, match="one frame of each clip"):
        applicable(["all"], family("demo", **{"data.frames": 1}))

    story = Example("a", "", 2, (Event(0, 1, ("",)), Event(1, 2, ("",))))
    split = split_of([story])
    split.rows = lambda index: 1
    constant = Dataset("", "", {"test": split}, {}, 3, {}, None)
    assert applicable(["all"], family("dnc"), constant, "test") == ["memory"]

    fields = on_data(CLIPS, write_photos(tmp_path / "photos")) | {"cache_dir": tmp_path / "cache"}
    clips, photos = open_experiment(read_settings("timesformer", fields), Provenance())
    with pytest.raises(InputError, match="only photos"):
        applicable(["frozen"], clips, photos, "test")
    with pytest.raises(InputError, match="no test video has a second event"):
        applicable(["memory"], family("dnc"), photos, "test")
