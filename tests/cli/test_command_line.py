import os
import subprocess
import sys

import pytest

import capera_jax
from capera_jax.runs.config import CONFIGS, assign, check, flatten
from tests.commands import ROOT, refused, succeed


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["trian", "--config=demo"], "Did you mean train?"),
        (["--confg=demo"], "Did you mean: config"),
        (["train"], "needs --config"),
        (["caption", "--model=x"], "needs PATH"),
        (["prepare", "--config=demo", "--split=val"], "takes no --split"),
        (["--config=nothing"], "timesformer"),
        (["--config=table3"], "capera sweep --config=table3"),
        (["sweep", "--config=demo"], "Use `train`"),
        (["--config=demo", "--config.train.batchsize=2"], "Did you mean train.batch_size?"),
        (["--config=demo", "--config.epochs=2"], "Did you mean train.epochs?"),
        (["--config=demo", "--config.train.steps=1.5"], "train.steps must be a whole number"),
        (["--config=demo", "--config.train.learning_rate=fast"], "must be a number"),
        (["--config=demo", "--config.encoder.frozen=2"], "must be True or False"),
        (["--config=demo", "--config.train.batch_size=0"], "must be more than 0"),
        (["--config=demo", "--config.decoder.dropout=1"], "must be less than 1"),
        (["--config=demo", "--config.decoder.heads=5"], "multiple of decoder.heads"),
        (["--config=demo", "--config.data.name=era"], "capera, activitynet, folder, synthetic"),
        (["--config=demo", "--config.encoder.sizes.depth=2"], "has no size depth"),
        (["--config=demo", "--config.mesh.fsdp=3"], "does not fit the 1 device"),
        (["--config=dnc", "--config.encoder.frozen=False"], "needs encoder.frozen=True"),
        (["evaluate", "--model=nowhere"], "is not a workdir"),
        (["caption", "--model=x", "a.mp4", "--format=doc"], "text, jsonl, srt, vtt"),
        (["caption", "--model=x", "a.mp4", "--output=gs://b/a.vtt"], "files on this machine"),
        (["--config=demo", "--profile=5"], "FIRST:LAST"),
        (["--config=demo", "--num_processes=2"], "need all of --coordinator"),
        (["plan", "--config=demo", "--devices=-1"], "must be from 1"),
    ],
)
def test_a_mistake_gets_one_message_with_the_fix(arguments, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert said in refused(*arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("config", "file"), [("timesformer", "ERA_Dataset.zip"), ("dnc", "train.json")]
)
def test_without_data_the_message_says_what_to_fetch(config, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    message = refused(f"--config={CONFIGS / config}.py")
    assert file in message
    assert "data.source" in message
    assert not list(tmp_path.iterdir())


def test_overrides_take_the_type_of_their_field():
    fields = {"train.learning_rate": "1", "encoder.frozen": "false", "data.source": "2024"}
    fields |= {"train.steps": "1e3", "encoder.sizes.depths": "(1, 2)"}
    got = flatten(assign(capera_jax.get_config("maxvit"), fields))
    assert [repr(got[name]) for name in fields] == ["1.0", "False", "'2024'", "1000", "[1, 2]"]


def test_a_users_config_builds_on_a_packaged_one_and_its_slips_are_named(tmp_path):
    path = tmp_path / "mine.py"
    text = (
        "import capera_jax\ndef get_config():\n c = capera_jax.get_config('demo')\n {}\n return c"
    )
    path.write_text(text.format("c.seed = 7"))
    assert capera_jax.get_config(path).seed == 7
    path.write_text(text.format("c.train.epoch = 7"))
    assert "Did you mean train.epochs?" in refused(f"--config={path}")
    path.write_text(text.format("c.train.steps = None"))
    assert "train.steps must be a whole number" in refused(f"--config={path}")
    path.write_text(text.format("c.seed = seven"))
    assert "mine.py, line 4: NameError" in refused(f"--config={path}")


@pytest.mark.parametrize("path", sorted(CONFIGS.rglob("*.py")), ids=lambda path: path.stem)
def test_every_packaged_config_is_valid(path):
    from capera_jax import build

    config = capera_jax.get_config(path.stem)
    rows = [
        assign(capera_jax.get_config(config.base), row["fields"]) for row in config.get("rows", [])
    ]
    for experiment in rows or [config]:
        check(experiment)
        assert build.model(experiment, 100).decoder.width == experiment.decoder.width


def test_the_manual_lists_every_config_field():
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert [
        name for name in flatten(capera_jax.get_config("base")) if f"`{name}`" not in page
    ] == []


def test_help_names_each_command_without_importing_jax():
    from capera_jax.main import COMMANDS

    assert all(f"\n{name} " in succeed("--help").out for name in COMMANDS)
    program = "import sys, capera_jax.main; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0


def test_importing_starts_no_backend_so_grain_workers_take_no_gpu_memory():
    program = (
        "import importlib, pkgutil, capera_jax\n"
        "for module in pkgutil.walk_packages(capera_jax.__path__, 'capera_jax.'):\n"
        "    importlib.import_module(module.name)"
    )
    environment = os.environ | {"JAX_PLATFORMS": "none"}  # Making any array would fail.
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=environment, check=True)


def test_make_caption_trains_once_and_passes_any_name_on(tmp_path):
    fake, video = tmp_path / "capera", tmp_path / "it's a flight.mp4"
    fake.write_text(
        f'#!/bin/sh\nprintf "%s|" "$@" >>{tmp_path}/calls; echo >>{tmp_path}/calls\n'
        f'[ "$1" != export ] || {{ mkdir {tmp_path}/model; touch {tmp_path}/model/config.json; }}'
    )
    fake.chmod(0o755)
    make = ["make", "-C", ROOT, "caption", f"VIDEO={video}", f"CAPTIONS={tmp_path}"]
    make += [f"CAPERA={fake}", f"DRONE={tmp_path}/model", "ENVIRONMENT="]
    assert "No such file" in subprocess.run(make, capture_output=True, text=True).stderr
    video.touch()
    for _ in range(2):
        subprocess.run(make, check=True)
    train, export, *captions = (tmp_path / "calls").read_text().splitlines()
    assert train.endswith(f"--config.data.source={tmp_path}|")
    assert export.startswith("export|")
    assert captions == [f"caption|--model={tmp_path}/model|--|{video}|"] * 2
