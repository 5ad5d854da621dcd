"""What a released commit stored opens today, with the same results."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from capera_jax.config.migration import migrate
from capera_jax.config.reading import flat_fields, flat_overrides
from capera_jax.evaluation.result_files import ResultFiles
from capera_jax.inference.model_folder import ModelFolder
from tests.release.checkouts import carry_out, check_out
from tests.support.commands import CLIPS, STORIES, flags, logged, read, render, succeed, write_vit
from tests.support.siglip_files import write_photos, write_siglip

RELEASES = ["a9af83e", "bd4c606"]
KINDS = ["fine-tuned", "frozen", "dnc", "text-only"]
RENAMED = ("data", "data_format", "encoder_weights")
each_kind = pytest.mark.parametrize("kind", KINDS)


def recipes(home):
    """Returns each kind's command line without its workdir. All take four steps, with dropout."""
    vit = {"encoder.weights": write_vit(home / "vit.safetensors")}
    text = {name: value for name, value in CLIPS.items() if name.startswith(("train", "decode"))}
    text |= {"encoder.weights": write_siglip(home / "siglip"), "decode.consensus": 3}
    text |= {"data.source": write_photos(home / "photos", ("train", "val", "test"))}
    configs = {
        "fine-tuned": ("timesformer", CLIPS | {"encoder.frozen": False, "data.workers": 0}),
        "frozen": ("timesformer", CLIPS | vit | {"decode.beam_size": 2, "train.captions": 2}),
        "dnc": ("dnc", STORIES),
        "text-only": ("ucm_text_only", text),
    }
    return {
        kind: [f"--config={config}", *flags(fields | {"cache_dir": home / "cache"})]
        for kind, (config, fields) in configs.items()
    }


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    """Has a release write each kind's unfinished and finished workdir, export and captions."""
    code = check_out(request.param, tmp_path_factory.mktemp("code"))
    home = tmp_path_factory.mktemp("stored")
    commands, video = recipes(home), render(home / "clip.mp4", "red", "blue", "blue")
    actions = []
    for kind, command in commands.items():
        run = home / kind / "finished"
        actions += [
            ["terminated", *command, f"--workdir={run}"],
            ["copied", run, run.with_name("unfinished")],
            ["completed", *command, f"--workdir={run}"],
            ["completed", "export", f"--model={run}", f"--output={run.with_name('export')}"],
            ["completed", *caption(run, video), f"--output={run.with_name('captions.jsonl')}"],
        ]
    (table := home / "table.py").write_text(
        "from ml_collections import ConfigDict\ndef get_config():\n"
        " return ConfigDict({'base': 'timesformer', 'rows': [{'name': 'one', 'fields': {}}]})"
    )
    sweep = ["sweep", f"--config={table}", f"--workdir={home / 'sweep'}", *commands["frozen"][1:]]
    # The sweep's one row is the frozen run, so the release need not train it again.
    actions += [["copied", home / "frozen/finished", home / "sweep/one/seed0"]]
    actions += [["completed", *sweep]]
    carry_out(code, actions)
    return SimpleNamespace(home=home, commands=commands, video=video, sweep=sweep)


@pytest.fixture(autouse=True)
def no_set_is_prepared_again(release):
    def stored():
        paths = (path for path in (release.home / "cache/datasets").rglob("*") if path.is_file())
        return {path: path.stat().st_mtime_ns for path in paths}

    before = stored()
    assert before
    yield
    assert stored() == before


def caption(model, video):
    return ["caption", f"--model={model}", video, "--window=2", "--format=jsonl"]


def assert_scores_alike(ours, theirs):
    assert read(ours / "predictions/test.json") == read(theirs / "predictions/test.json")
    now, then = (ResultFiles(folder, "test").read_scores() for folder in (ours, theirs))
    # Data sets now have their true names, no path is given, and intervals resample whole videos.
    del then["seconds"]
    then.pop("cider_interval", None)
    then["settings"] |= {name: now["settings"][name] for name in RENAMED}
    assert {key: now[key] for key in then} == then


def assert_same_variables(ours, theirs, tolerance):
    now, then = (load_file(folder / "model.safetensors") for folder in (ours, theirs))
    assert now.keys() == then.keys()
    # Attention ignores its keys' bias, so Adam turns mere rounding into steps for that.
    for path in (path for path in then if not path.endswith("qkv/bias")):
        np.testing.assert_allclose(now[path], then[path], atol=tolerance, err_msg=path)


@each_kind
def test_a_resumed_run_ends_as_the_releases_did(release, kind, tmp_path):
    stored, run = release.home / kind, tmp_path / "run"
    shutil.copytree(stored / "unfinished", run)
    result = succeed(*release.commands[kind], f"--workdir={run}")
    assert "Resuming from step 2" in result.err
    assert logged(run) == pytest.approx(logged(stored / "finished"), abs=1e-5)
    assert_scores_alike(run, stored / "finished")
    succeed("export", f"--model={run}", f"--output={tmp_path / 'export'}")
    assert_same_variables(tmp_path / "export", stored / "export", 2e-5)


@each_kind
@pytest.mark.parametrize("form", ["finished", "export"])
def test_a_model_scores_as_it_did(release, kind, form, tmp_path):
    stored = release.home / kind
    cache = f"--config.cache_dir={release.home / 'cache'}"
    succeed("evaluate", f"--model={stored / form}", f"--output={tmp_path}", cache)
    assert_scores_alike(tmp_path, stored / "finished")


@each_kind
def test_an_export_captions_as_its_model_did(release, kind):
    stored = release.home / kind
    cache = f"--config.cache_dir={release.home / 'cache'}"
    now = succeed(*caption(stored / "export", release.video), cache).out.splitlines()
    then = (stored / "captions.jsonl").read_text().splitlines()
    for ours, theirs in zip(now, then, strict=True):
        row = json.loads(ours)
        del row["camera"], row["movers"]  # Those releases measured no motion.
        assert row == pytest.approx(json.loads(theirs), abs=1e-5)


def test_a_finished_sweep_trains_nothing_and_gives_its_table(release):
    table = (release.home / "sweep/table.md").read_text()
    result = succeed(*release.sweep)
    assert ("Already done" in result.err, result.out) == (True, table)


@each_kind
def test_a_stored_config_takes_no_value_from_todays_defaults(release, kind):
    folder = release.home / kind / "export"
    migrated = migrate(read(folder / "config.json"))["config"]
    assert flat_overrides(migrated) == flat_fields(ModelFolder(folder).read().settings)
