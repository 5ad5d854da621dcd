"""The commands on a toy TimeSformer, frozen but where a test says otherwise."""

import json
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from ml_collections import ConfigDict
from PIL import Image

import capera_jax
from capera_jax.evaluation import evaluate
from capera_jax.evaluation.scorer import Scorer
from capera_jax.inference.workdir import Workdir
from capera_jax.models.frozen import FrozenBackbone
from capera_jax.storage.shards import read_shard, write_shard
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.training import loop, utilisation
from capera_jax.training.logs import Meter
from tests.support.commands import (
    CLIPS,
    assert_identical,
    capera,
    edited_record,
    flags,
    logged,
    parameters,
    read,
    refused,
    render,
    succeed,
    write_vit,
)
from tests.support.opened import opened


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return ["--config=timesformer", *flags(CLIPS | {"cache_dir": tmp_path_factory.mktemp("cache")})]


@pytest.fixture(scope="module")
def workdir(toy, tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "toy run"
    result = succeed(*toy, f"--workdir={path}")
    assert "RANDOM weights" in result.out
    assert "truth: " in result.err  # Samples are logged at each validation.
    return path


@pytest.fixture
def copy(workdir, tmp_path):
    return shutil.copytree(workdir, tmp_path / "copy")


def test_a_workdir_holds_what_the_manual_says(workdir):
    assert read(workdir / "config.json")["config"]["train"]["steps"] == 4
    assert logged(workdir, "step") == [1, 2, 3, 4]
    assert list((workdir / "tensorboard").iterdir())
    assert [row["image_id"] for row in read(workdir / "predictions" / "test.json")] == [
        "test_00000.mp4",
        "test_00001.mp4",
    ]
    scores = read(workdir / "scores" / "test.json")
    assert scores.keys() >= {"bleu_4", "meteor", "cider", "cider_interval", "blind", "distinct"}
    assert scores["settings"].items() >= {"frames": 2, "beam_size": 1, "split": "test"}.items()
    assert read(workdir / "scores" / "val.json")["cider"] == pytest.approx(
        max(logged(workdir, "val_cider"))
    )


def test_a_resumed_run_equals_an_undisturbed_one_and_computes_no_features(
    toy, workdir, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        FrozenBackbone, "__call__", lambda *_: pytest.fail("features were computed")
    )
    succeed(*toy, f"--workdir={tmp_path}", "--config.train.steps=3")
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "loss": 0, "seconds": 0}\n{"step": 5, "lo')  # As a crash leaves it.
    assert "Resuming from step 3" in succeed(*toy, f"--workdir={tmp_path}").err
    assert logged(tmp_path) == logged(workdir)
    assert_identical(parameters(tmp_path), parameters(workdir))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("seed=1", "seed was 0 and is now 1"),
        ("decoder.layers=2", "decoder.layers was 1 and is now 2"),
        ("data.frames=3", "data.frames"),
        ("train.learning_rate=0.1", "train.learning_rate"),
        ("train.steps=2", "is at step 4"),
    ],
)
def test_another_run_is_refused_a_used_workdir(toy, copy, change, said):
    before = (copy / "config.json").read_bytes()
    message = refused(*toy, f"--workdir={copy}", f"--config.{change}")
    assert said in message
    assert "--workdir" in message
    assert (copy / "config.json").read_bytes() == before


@pytest.mark.parametrize(
    ("digest", "said"), [("data_digest", "data.source"), ("weights_digest", "encoder.weights")]
)
def test_changed_content_under_the_same_name_is_refused(toy, copy, digest, said):
    with edited_record(copy) as stored:
        stored["provenance"][digest] = "what it was before"
    assert said in refused(*toy, f"--workdir={copy}")


def test_another_installations_family_matters_only_to_its_own_models(copy):
    def store(enabled):
        with edited_record(copy) as stored:
            stored["config"]["theirs"] = {"enabled": enabled, "size": 3}

    store(enabled=False)
    assert Workdir(copy).read()[0].train.steps == 4
    store(enabled=True)
    assert "of the family theirs" in refused("evaluate", f"--model={copy}")


def test_a_workdir_in_use_is_refused(toy, copy):
    with Workdir(copy).lock():
        assert "Another run is using" in refused(*toy, f"--workdir={copy}")


def test_a_newer_format_and_a_strangers_folder_are_left_alone(toy, copy, tmp_path):
    (copy / "config.json").write_text(json.dumps(read(copy / "config.json") | {"format": 99}))
    assert "newer capera_jax" in refused("evaluate", f"--model={copy}")
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    assert "not a workdir" in refused(*toy, f"--workdir={tmp_path}")
    assert read(tmp_path / "config.json") == {"model_type": "bert"}
    (tmp_path / "config.json").rename(tmp_path / "metrics.jsonl")
    assert "would replace its metrics.jsonl" in refused(*toy, f"--workdir={tmp_path}")


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(toy, copy, tmp_path):
    cache = shutil.copytree(read(copy / "config.json")["config"]["cache_dir"], tmp_path / "cache")
    for path in list(cache.glob("features/*/*.shard")):
        write_shard(path, {name: array * np.nan for name, array in read_shard(path).items()})
    result = capera(
        *toy, f"--workdir={copy}", "--config.train.steps=9", f"--config.cache_dir={cache}"
    )
    assert result.status == 4
    assert "checkpoint of step 4 is kept" in result.err
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(parameters(copy)))


def test_the_cache_key_follows_what_changes_the_features(toy, workdir):
    def computes(*changes):
        return "12 to compute" in succeed("prepare", *toy, *changes).err

    assert not computes("--config.seed=5", "--config.decoder.layers=3")
    assert computes("--config.dtype=bfloat16")
    assert computes("--config.encoder.sizes.layers=2")
    assert "train: 12 videos, 12 events, 36 captions" in succeed("prepare", *toy).out


def test_evaluate_repeats_the_scores_in_a_folder_of_its_own(copy):
    before = (copy / "scores" / "test.json").read_bytes()
    assert "CIDEr-D" in succeed("evaluate", f"--model={copy}").out
    succeed("evaluate", f"--model={copy}", "--checkpoint=2", "--config.decode.beam_size=3")
    same, other = (read(path) for path in sorted(copy.glob("evaluations/*/scores/test.json")))
    assert same | {"seconds": 0} == json.loads(before) | {"seconds": 0}
    assert other["settings"].items() >= {"beam_size": 3, "step": 2}.items()
    assert (copy / "scores" / "test.json").read_bytes() == before
    by_consensus = succeed("evaluate", f"--model={copy}", "--config.decode.consensus=5")
    assert "consensus of 5" in by_consensus.out
    assert "best, latest, 2, 4" in refused("evaluate", f"--model={copy}", "--checkpoint=3")
    assert "cannot change" in refused("evaluate", f"--model={copy}", "--config.decoder.layers=3")
    other_weights = f"--config.encoder.weights={write_vit(copy / 'vit.safetensors')}"
    assert "not the weights" in refused("evaluate", f"--model={copy}", other_weights)
    assert "no dev split" in refused("evaluate", f"--model={copy}", "--split=dev")


def test_caption_sees_a_file_as_training_saw_it(workdir, tmp_path):
    model = opened(workdir)
    cached = np.stack([model.layout.read(item) for item in model.layout.items])
    for i in range(2):
        (tmp_path / f"{i}.mp4").write_bytes(model.split.media(i))
    captioner = capera_jax.load(workdir)
    np.testing.assert_allclose(captioner.features(tmp_path), cached, atol=1e-5, strict=True)
    captions, (texts, logprobs) = captioner.caption(tmp_path), zip(*model.say(cached), strict=True)
    assert tuple(caption.caption for caption in captions) == texts
    assert [caption.logprob for caption in captions] == pytest.approx(logprobs, abs=1e-5)
    assert abs(logprobs[0] - logprobs[1]) > 1e-4


def test_caption_goes_on_past_a_bad_file(workdir, tmp_path):
    video = render(tmp_path / "flight 1.MP4", "red", "blue")
    (tmp_path / "empty").mkdir()
    assert "no video or photo" in refused("caption", f"--model={workdir}", tmp_path / "empty")
    (tmp_path / "broken.mp4").touch()
    result = capera("caption", f"--model={workdir}", tmp_path, "--format=jsonl", "--window=2")
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert result.status == 3
    assert "broken.mp4" in result.err
    assert list(rows[0]) == ["file", "start", "end", "caption", "logprob"]
    assert (rows[0]["file"], rows[0]["start"], rows[-1]["end"]) == (str(video), 0, 4)


@pytest.mark.parametrize("rate", [0.0, 0.01])
def test_fine_tuning_moves_the_backbone_at_its_own_rate(toy, tmp_path, rate):
    from capera_jax.families.components import backbone_spec
    from capera_jax.models.backbones import load_variables

    weights = write_vit(tmp_path / "vit.safetensors")
    fields = {
        "encoder.frozen": False,
        "encoder.weights": weights,
        "train.backbone_learning_rate": rate,
    }
    fields |= {"data.workers": 0, "data.augment": True, "train.accumulate": 2, "train.steps": 2}
    succeed(*toy, f"--workdir={tmp_path / 'run'}", *flags(fields))
    before = load_variables(backbone_spec(Workdir(tmp_path / "run").read()[0]))
    after = {
        name: tree["encoder"]["backbone"] for name, tree in parameters(tmp_path / "run").items()
    }
    assert_identical(after["constants"], before["constants"])
    moved = jax.tree.leaves(
        jax.tree.map(lambda a, b: (a != b).any(), after["params"], before["params"])
    )
    assert set(moved) == {rate > 0}


def test_a_full_disk_stops_the_run_and_keeps_the_checkpoint(toy, copy, workdir, monkeypatch):
    async def full(*_, **__):
        raise ValueError(
            "RESOURCE_EXHAUSTED: Failed writing [OS error 28: No space left on device]"
        )

    with monkeypatch.context() as patch:
        patch.setattr(ocp.type_handlers.ArrayHandler, "serialize", full)
        result = capera(*toy, f"--workdir={copy}", "--config.train.steps=6")
    assert result.status == 4
    assert "is full" in result.err
    assert_identical(parameters(copy), parameters(workdir))
    assert (
        "Resuming from step 4" in succeed(*toy, f"--workdir={copy}", "--config.train.steps=6").err
    )


def test_a_run_takes_the_steps_of_a_damaged_checkpoint_again(toy, copy, workdir):
    shutil.rmtree(copy / "checkpoints/4/training")
    result = succeed(*toy, f"--workdir={copy}")
    assert "warning: The checkpoint of step 4 is damaged" in result.err
    assert (copy / "damaged/4-1/variables").is_dir()
    assert logged(copy) == logged(workdir)
    assert_identical(parameters(copy), parameters(workdir))


def test_steady_steps_compile_nothing_and_show_their_speed(toy, tmp_path, monkeypatch):
    compiled, counts, add = [], [], Meter.add

    def listen(event, seconds, **_):
        compiled.extend([event] * event.startswith("/jax/core/compile"))

    monkeypatch.setitem(utilisation.PEAKS, "cpu", 1)
    monkeypatch.setattr(Meter, "add", lambda *a: (add(*a), counts.append(len(compiled))))
    jax.monitoring.register_event_duration_secs_listener(listen)
    fields = flags({"train.steps": 24, "train.checkpoint_every": 4, "train.log_every": 2})
    succeed(*toy, *fields, f"--workdir={tmp_path}", "--profile=10:11")
    jax.monitoring.unregister_event_duration_listener(listen)
    assert 0 < counts[4] == counts[-1]  # Validation and saving are among the steps between.
    for name in ("input_wait", "flop_utilisation"):
        assert [0 < share < 1 for share in logged(tmp_path, name)] == [True] * 12
    [trace] = tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(trace)).planes
    events = [event for plane in planes for line in plane.lines for event in line.events]
    assert [dict(e.stats)["step_num"] for e in events if e.name == "step"] == [10, 11]
    assert sum(event.name == "input_wait" for event in events) == 2
    assert not [event.name for event in events if event.name.startswith("$")]  # Python's calls.


def test_a_stray_transfer_in_the_step_is_an_error(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "put_share", lambda batch, *_, **__: batch)
    with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed host-to-device"):
        capera(*toy, f"--workdir={tmp_path}")


def test_a_run_stops_early_and_its_second_stage_begins_from_the_best(toy, tmp_path, monkeypatch):
    ciders, seen = iter([5.0, 9.0, 8.0, 7.0, 1.0, 10.0]), []

    def validate(scorer, variables):
        seen.append(jax.device_get(variables))
        return next(ciders)

    monkeypatch.setattr(Scorer, "validate", validate)
    command = [*toy, f"--workdir={tmp_path}", *flags({"train.steps": 20, "train.patience": 2})]
    assert "no better score since step 4" in succeed(*command).err
    assert "step 4," in succeed(*command).out  # A second call takes no more steps.
    assert logged(tmp_path, "step")[-1] == 8

    command += flags({"self_critical.steps": 4, "self_critical.learning_rate": 1e-30})
    assert "step 24," in succeed(*command).out
    assert logged(tmp_path, "step")[8:] == [21, 22, 23, 24]
    assert len(logged(tmp_path, "reward")) == 4
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-9), seen[-1], seen[1])
    assert "stage began at step 20" in refused(*command, "--config.train.steps=30")


def test_a_plateau_counts_against_patience_also_across_a_resume(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(Scorer, "validate", lambda *_: 5.0)
    command = [*toy, f"--workdir={tmp_path}", "--config.train.patience=4"]
    succeed(*command, "--config.train.steps=8")
    assert not (tmp_path / "checkpoints/2").exists()
    assert "no better score since step 2" in succeed(*command, "--config.train.steps=40").err
    assert logged(tmp_path, "step")[-1] == 10


def test_python_gets_the_scores_that_the_commands_write(toy, copy, workdir):
    config = ConfigDict(read(copy / "config.json")["config"])
    before = config.to_dict()
    scores = capera_jax.train(config, copy, overrides={"decode.max_length": 3})
    assert scores == {split: read(copy / f"scores/{split}.json") for split in ("val", "test")}
    assert (scores["test"]["settings"]["max_length"], config.to_dict()) == (3, before)
    again = capera_jax.evaluate(copy, overrides={"decode.max_length": 10})
    assert again | {"seconds": 0} == read(workdir / "scores/test.json") | {"seconds": 0}
    assert capera_jax.evaluate(copy, checkpoint=2, split="val")["settings"]["step"] == 2


@pytest.mark.parametrize("search", [{"decode.beam_size": 3}, {"decode.consensus": 6}], ids=str)
def test_candidates_begin_with_the_caption_and_differ(workdir, search, tmp_path):
    video = render(tmp_path / "a.mp4", "red", "blue")
    captioner, spans = capera_jax.load(workdir, overrides=search), [(0, 2), (2, 4)]
    ranked = captioner.candidates(video, count=3, segments=spans)
    assert [first for first, *_ in ranked] == captioner.caption(video, segments=spans)
    assert [len({candidate.caption for candidate in span}) for span in ranked] == [3, 3]
    with pytest.raises(capera_jax.InputError, match="width is part of the trained model"):
        capera_jax.load(workdir, overrides={"decoder.width": 32})


def test_a_run_starts_from_an_earlier_ones_weights_and_words(toy, workdir, tmp_path):
    toy = [flag for flag in toy if "data.examples" not in flag]
    render(tmp_path / "a.mp4", "red")
    (tmp_path / "metadata.csv").write_text(
        "file_name,caption,split\na.mp4,the aardvark car,train\n"
    )
    fields = {"data.name": "folder", "data.source": tmp_path, "train.start_from": workdir}
    fields |= {"train.steps": 1, "train.learning_rate": 1e-30}
    succeed(*toy, *flags(fields), f"--workdir={tmp_path / 'run'}")

    def decoder(path):
        params = parameters(path, "best")["params"]["decoder"]
        words = Vocabulary.load(path / "vocabulary.json").spellings
        return params, dict(zip(words, params.pop("embedding")["table"], strict=False))

    (old, old_words), (new, new_words) = decoder(workdir), decoder(tmp_path / "run")
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-9), new, old)
    assert "aardvark" in new_words.keys() - old_words.keys()
    for word in ("the", "car", "[SEP]"):
        np.testing.assert_allclose(new_words[word], old_words[word])
    other = [*toy, *flags(fields), f"--workdir={tmp_path / 'other'}"]
    assert "blocks_1" in refused(*other, "--config.decoder.layers=2")
    assert "other encoder.weights" in refused(*other, "--config.encoder.sizes.layers=2")


def test_an_export_works_alone_after_it_is_moved(toy, tmp_path):
    (home := tmp_path / "home").mkdir()
    fields = {"cache_dir": home / "cache", "encoder.weights": write_vit(home / "vit.safetensors")}
    succeed(*toy, *flags(fields | {"decode.consensus": 3}), f"--workdir={home / 'run'}")
    video = render(tmp_path / "clip.mp4", "red")
    before, scores = (
        capera_jax.load(home / "run").caption(video),
        read(home / "run/scores/test.json"),
    )
    succeed("export", f"--model={home / 'run'}", f"--output={home / 'model'}")
    assert "not an empty folder" in refused("export", f"--model={home / 'run'}", f"--output={home}")
    model = (home / "model").rename(tmp_path / "moved")
    shutil.rmtree(home)

    assert capera_jax.load(model).caption(video) == before
    output = tmp_path / "scores"
    succeed("evaluate", f"--model={model}", f"--output={output}", f"--config.cache_dir={home}")
    assert read(output / "scores/test.json") | {"seconds": 0} == scores | {"seconds": 0}
    assert "train.start_from" in refused(*toy, f"--workdir={model}")
    (model / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(capera_jax.InputError, match="cut off or damaged"):
        capera_jax.load(model)
    (model / "vocabulary.json").unlink()
    with pytest.raises(capera_jax.InputError, match=r"vocabulary\.json"):
        capera_jax.load(model)


def test_arrays_are_captioned_as_the_files_that_hold_them(workdir, tmp_path):
    captioner = capera_jax.load(workdir)
    frames = np.random.default_rng(0).integers(0, 256, (2, 40, 60, 3), np.uint8)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    photos = captioner.caption(tmp_path)
    assert photos[0].logprob != photos[1].logprob
    assert captioner.caption([frames[0], tmp_path / "1.png"]) == [
        replace(photos[0], file="array 0"),
        photos[1],
    ]
    halves = captioner.caption(frames.repeat(10, axis=0), fps=5, segments=[(0, 2), (2, 9)])
    assert [caption.end for caption in halves] == [2, 4]
    assert [c.logprob for c in halves] == pytest.approx([c.logprob for c in photos], abs=1e-6)
    for wrong in (
        frames / 255,
        frames.transpose(0, 3, 1, 2),
        frames[:0],
        7,
        [None],
        b"x",
        "no.mp4",
    ):
        with pytest.raises(capera_jax.InputError):
            captioner.caption(wrong)


def test_follow_scores_each_new_checkpoint_until_the_run_has_finished(copy, tmp_path, monkeypatch):
    to_come = [
        (copy / name).rename(tmp_path / Path(name).name) for name in ("checkpoints/4", "finished")
    ]
    places = iter([copy / "checkpoints/4", copy / "finished"])
    clock = SimpleNamespace(sleep=lambda _: to_come.pop(0).rename(next(places)))
    monkeypatch.setattr(evaluate, "time", clock)
    succeed("evaluate", f"--model={copy}", "--follow")
    scores = [read(path) for path in sorted(copy.glob("evaluations/*/scores/val.json"))]
    assert [score["settings"]["step"] for score in scores] == [2, 4]
    assert [score["cider"] for score in scores] == pytest.approx(logged(copy, "val_cider"))


def test_train_and_caption_write_their_pages(workdir, tmp_path):
    said = read(workdir / "predictions/test.json")[0]["caption"]
    assert said in (workdir / "report.html").read_text()
    video, page = render(tmp_path / "R&D.mp4", "red"), tmp_path / "flight.html"
    succeed("caption", f"--model={workdir}", video, f"--output={page}")
    assert "R&amp;D.mp4" in page.read_text()
