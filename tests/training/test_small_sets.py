"""A few dozen clips: the schedule that they get, and what is said of their scores."""

import json
import shutil

import numpy as np
import pytest

import capera_jax
from capera_jax.config.config_files import CONFIGS
from capera_jax.config.reading import read_settings
from capera_jax.evaluation.summary import cautions
from capera_jax.metrics import meteor
from capera_jax.training.stages import checkpoint_every, recipe
from tests.support.commands import flags, read, succeed

RECIPES = sorted(path.stem for path in CONFIGS.glob("*.py"))
THINGS = ["a boat sails up the river", "smoke rises over a field", "two cars wait at a light"]
TINY = {"decoder.width": 16, "decoder.heads": 2, "decoder.layers": 1, "temporal.heads": 2}
TINY |= {"temporal.hidden": 8, "data.frames": 1, "train.shapes": 1, "decode.consensus": 0}


@pytest.fixture(autouse=True)
def without_meteor(monkeypatch):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """24 clips to train on, as features that show which of three things each has."""
    folder, random, rows = tmp_path_factory.mktemp("clips"), np.random.default_rng(0), []
    for number, split in enumerate(["train"] * 24 + ["val"] * 6 + ["test"] * 12):
        np.save(folder / f"{number}.npy", np.eye(3)[number % 3] + random.normal(0, 0.05, 3))
        captions = [THINGS[number % 3], f"{THINGS[number % 3]} {split}"]
        rows.append({"file_name": f"{number}.npy", "split": split, "captions": captions})
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder


@pytest.fixture
def command(clips, tmp_path):
    fields = TINY | {"data.name": "folder", "data.source": clips, "cache_dir": tmp_path / "cache"}
    return ["--config=siglip", *flags(fields), f"--workdir={tmp_path / 'run'}"]


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_trains_well_past_its_warm_up_on_40_clips(name):
    fitted = recipe(read_settings(name), 40)
    assert fitted.steps >= 3 * fitted.warmup_steps


def test_the_schedule_is_stretched_only_where_an_epoch_is_short():
    def schedule(items, **train):
        settings = read_settings("siglip", {"train": train})
        return recipe(settings, items).steps, checkpoint_every(settings, items)

    assert schedule(40) == (300, 50)
    assert schedule(3200) == (2000, 100)
    assert schedule(40, epochs=4, min_epoch_steps=0) == (5, 100)
    assert schedule(40, steps=7) == (7, 100)


@pytest.mark.parametrize("name", RECIPES)
def test_epochs_mean_the_same_as_a_flag_and_in_a_file(name):
    config = capera_jax.get_config(name)
    config.train.epochs = 4
    assert read_settings(config) == read_settings(name, {"train.epochs": "4"})


def test_a_small_set_is_learnt_with_no_setting_of_its_schedule(command, tmp_path):
    result = succeed(*command)
    scores = read(tmp_path / "run/scores/test.json")
    assert scores["over_blind"]["difference"] == pytest.approx(
        scores["cider"] - scores["blind"]["cider"]
    )
    assert scores["over_blind"]["interval"][0] > 0 and not cautions(scores)
    assert (scores["seen_in_train"], scores["shared_media"]) == (0.5, 0)
    assert "References that also occur in train: 50.0%" in result.out


def test_a_model_that_has_learnt_nothing_says_so(command, tmp_path):
    result = succeed(*command, "--config.train.steps=2")
    assert "within the warm-up" in result.err
    for text in (result.out, result.err, (tmp_path / "run/report.html").read_text()):
        assert "does not beat the blind baseline" in text and "train.steps" in text


def test_a_lead_within_chance_is_not_called_a_win():
    scores = {"cider": 30, "blind": {"cider": 20}, "over_blind": {"p_value": 0.2}}
    assert ["within chance" in caution for caution in cautions(scores)] == [True]
    assert not cautions({"cider": 30, "blind": {"cider": 20}})  # As earlier runs stored it.


def test_the_same_media_in_two_splits_is_named(command, clips, tmp_path):
    copied = shutil.copytree(clips, tmp_path / "copied")
    shutil.copy(copied / "0.npy", copied / "33.npy")
    result = succeed(*command, f"--config.data.source={copied}", "--config.train.steps=1")
    assert "The same media lies in test and in another split: 33.npy." in result.err
    assert "The media of 1 of these videos" in result.out
    assert read(tmp_path / "run/scores/val.json")["shared_media"] == 0
