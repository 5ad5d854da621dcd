"""Which ignored fields are the user's to answer for, and what the refusal says."""

import shutil

import numpy as np
import pytest

import capera_jax
from capera_jax.config.config_files import CONFIGS
from capera_jax.config.provenance import Provenance
from capera_jax.errors import InputError
from capera_jax.families.user_fields import UserFields
from tests.support.commands import (
    STORIES,
    TOY,
    edited_record,
    flags,
    logged,
    on_data,
    read,
    refused,
    render,
    succeed,
    without,
)

RECIPES = sorted(path.stem for path in CONFIGS.glob("*.py"))
VIDEO, FEATURES = Provenance(), Provenance(feature_width=8)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def ignored(config, overrides=None, provenance=VIDEO):
    return sorted(UserFields.of(config, overrides).ignored(provenance))


@pytest.mark.parametrize("command", ["train", "prepare"])
def test_the_dnc_refuses_noise_before_it_looks_for_its_data(command, tmp_path):
    message = refused(command, "--config=dnc", "--config.encoder.noise=5")
    assert message.splitlines() == [
        "error: encoder.noise would have no effect, since it is for models of clips, and "
        "memory.enabled reads whole videos. Take it out, or use memory.dropout."
    ]
    assert not (tmp_path / "runs").exists()


def test_every_ignored_field_is_named_at_once():
    message = refused("--config=demo", *flags({"train.epochs": 3, "localiser.cells": 4}))
    assert "train.steps=1500 decides the run's length. Take it out, or set train.steps=0" in message
    assert "localiser.cells would have no effect, since localiser.enabled is False" in message


@pytest.mark.parametrize("name", RECIPES)
def test_a_packaged_recipe_passes_by_its_name_and_as_a_copy_of_its_file(name, tmp_path):
    for config in (name, shutil.copy(CONFIGS / f"{name}.py", tmp_path)):
        assert ignored(config, None, VIDEO) == ignored(config, None, FEATURES) == []


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("siglip", {"decoder.name": "lstm", "decode.consensus": 0, "train.steps": 9}),
        ("siglip", {"encoder.frozen": False, "encoder.centre": False, "encoder.noise": 0}),
        ("dnc", {"decoder.name": "transformer", "decoder.heads": 16}),
        ("dnc", {"encoder.name": "maxvit", "data.frames": 1}),
        ("demo", {"encoder.frozen": True}),
        ("demo_dnc", {"memory.enabled": False}),
        ("salads", {"localiser.enabled": False}),
        ("text_only", {"data.validation": False, "train.score_test": False}),
    ],
)
def test_a_change_to_a_recipe_may_leave_the_recipes_own_values_idle(name, overrides):
    assert ignored(name, overrides) == []
    config = capera_jax.get_config(name)
    config.update_from_flattened_dict(overrides)
    assert ignored(config) == ignored(config.to_dict()) == []


def test_a_value_in_a_users_config_is_refused_unless_an_override_left_it_idle():
    config = capera_jax.get_config("dnc")
    config.encoder.noise = 0.7  # Another recipe has this value.
    config.train.epochs = 3
    assert ignored(config) == ignored(config, {"train.steps": 5}) == ["encoder.noise"]
    assert ignored(config, {"encoder.noise": 0}) == []
    assert ignored({"decoder": {"embedding": 8}}) == ["decoder.embedding"]


def test_an_override_is_refused_even_at_its_default():
    assert ignored("timesformer", {"temporal.enabled": "True"}) == ["temporal.enabled"]
    assert ignored("timesformer", {"temporal": {"enabled": False}}) == ["temporal.enabled"]


def test_what_depends_on_the_data_is_refused_once_the_data_is_open(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((4, 3)))
    (tmp_path / "metadata.csv").write_text("file_name,split,caption\na.npy,train,a field")
    fields = on_data(without(TOY, "encoder."), tmp_path) | {"temporal.heads": 2}
    succeed("prepare", "--config=timesformer", *flags(fields))
    message = refused("--config=timesformer", *flags(fields | {"encoder.weights": "mine.pt"}))
    assert "encoder.weights would have no effect, since the data supplies its own" in message
    assert ignored("timesformer", fields, VIDEO) == ["temporal.heads"]


def test_patience_is_refused_where_the_data_has_no_val_split(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(3, np.float32))
    (tmp_path / "metadata.csv").write_text("file_name,split,text\na.npy,train,a car\n")
    fields = {"data.name": "folder", "data.source": tmp_path, "cache_dir": tmp_path / ".cache"}
    with pytest.raises(InputError, match=r"train\.patience would have no effect"):
        capera_jax.train("siglip", tmp_path / ".run", overrides=fields | {"train.patience": 7})


def test_a_sweep_too_refuses_patience_where_the_data_has_no_val_split(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(3, np.float32))
    (tmp_path / "metadata.csv").write_text("file_name,split,text\na.npy,test,a car\n")
    fields = {"data.name": "folder", "data.source": tmp_path, "cache_dir": tmp_path / ".cache"}
    message = refused("sweep", "--config=table4", *flags(fields | {"train.patience": 7}))
    assert "train.patience would have no effect, since this data has no val split" in message


def test_a_sweep_refuses_only_what_none_of_its_rows_reads(tmp_path):
    def sweep(name, *fields):
        return refused("sweep", f"--config={name}", "--config.data.name=folder", *fields)

    rate = "--config.train.backbone_learning_rate=1e-5"
    assert "train.backbone_learning_rate would have no effect" in sweep("table4", rate)
    assert "no effect" not in sweep("table6", rate)  # It goes on to look for the data.
    rows = [{"name": "a", "fields": {}}, {"name": "b", "fields": {"encoder.noise": 5}}]
    (tmp_path / "table.py").write_text(
        "from ml_collections import ConfigDict\n"
        f"get_config = lambda: ConfigDict({ {'base': 'dnc', 'rows': rows} })"
    )
    assert "encoder.noise would have no effect" in sweep("table.py")


def test_a_model_that_is_used_as_it_comes_refuses_training_fields_before_any_download():
    with pytest.raises(InputError, match=r"vlm\.lora_rank would have no effect"):
        capera_jax.export("smolvlm", "model", overrides={"vlm.lora_rank": 4})


def test_a_run_that_was_stored_with_ignored_fields_goes_on_as_it_began(tmp_path):
    command = ["--config=dnc", *flags(STORIES)]
    succeed(*command, "--workdir=whole")
    succeed(*command, "--workdir=run", "--config.train.steps=2")
    with edited_record(tmp_path / "run") as stored:  # As earlier releases would have stored it.
        stored["config"]["encoder"]["noise"] = 5.0
        stored["config"]["data"]["source"] = str(tmp_path / "whole")
    command += flags({"encoder.noise": 5, "data.source": "whole"})
    assert "Resuming from step 2" in succeed(*command, "--workdir=run").err
    assert logged(tmp_path / "run") == logged(tmp_path / "whole")
    assert "no effect" in refused(*command, "--workdir=new")

    succeed("export", "--model=run", "--output=model")
    succeed("evaluate", "--model=model", "--output=again")
    predictions = [read(tmp_path / name / "predictions/test.json") for name in ("again", "whole")]
    assert predictions[0] == predictions[1]
    video = render(tmp_path / "a.mp4", "red")
    message = refused("caption", "--model=model", video, "--config.decode.temperature=0.5")
    assert "Take it out, or set decode.consensus" in message
