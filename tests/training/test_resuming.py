"""A run resumes as it began, and is never passed off as another run or replaced by one."""

import shutil

import pytest

import capera_jax
from capera_jax.config import config_files
from capera_jax.models.frozen import FrozenBackbone
from capera_jax.training.run_folder import RunFolder
from capera_jax.training.run_setup import RunSetup
from tests.support.commands import (
    CLIPS,
    assert_identical,
    edited_record,
    logged,
    parameters,
    read,
    refused,
    succeed,
    without,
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


def test_a_run_takes_the_steps_of_a_damaged_checkpoint_again(toy, copy, workdir):
    shutil.rmtree(copy / "checkpoints/4/training")
    result = succeed(*toy, f"--workdir={copy}")
    assert "warning: The checkpoint of step 4 is damaged" in result.err
    assert (copy / "damaged/4-1/variables").is_dir()
    assert logged(copy) == logged(workdir)
    assert_identical(parameters(copy), parameters(workdir))


def test_a_resume_keeps_the_model_that_the_run_started_from(toy, workdir, tmp_path):
    def starting_from(model):
        return [*toy, f"--workdir={tmp_path / 'run'}", f"--config.train.start_from={model}"]

    def recorded():
        return read(tmp_path / "run/config.json")["config"]["train"]["start_from"]

    first = shutil.copytree(workdir, tmp_path / "first")
    from_scratch = [*toy, f"--workdir={workdir}", f"--config.train.start_from={first}"]
    assert "train.start_from was '' and is now" in refused(*from_scratch)
    succeed(*starting_from(first))
    assert "holds a different run" in refused(*starting_from(workdir))
    succeed(*starting_from(""))
    assert recorded() == str(first)
    moved = first.rename(tmp_path / "moved")
    succeed(*starting_from(moved))
    assert recorded() == str(moved)


def test_the_scores_of_a_run_without_checkpoints_are_not_replaced(toy, workdir, tmp_path):
    copy = shutil.copytree(workdir, tmp_path / "run")
    shutil.rmtree(copy / "checkpoints")
    assert "seed was 0" in refused(*toy, f"--workdir={copy}", "--config.seed=1")
    assert read(copy / "scores/val.json") == read(workdir / "scores/val.json")


def revise_recipe(folder, monkeypatch, *assignments):
    """Gives the packaged timesformer recipe other values, as a later release might."""
    configs = shutil.copytree(config_files.CONFIGS, folder)
    revision = "".join(f"    config.{assignment}\n" for assignment in assignments)
    recipe = configs / "timesformer.py"
    recipe.write_text(recipe.read_text().replace("    return", f"{revision}    return"))
    monkeypatch.setattr(config_files, "CONFIGS", configs)


def settings_to_resume(workdir, config="timesformer", fields=CLIPS):
    return RunSetup.of(config, fields, RunFolder(workdir)).settings


def store_as_the_first_release(workdir):
    with edited_record(workdir) as stored:
        stored["format"] = 1
        del stored["provenance"]["recipe"], stored["provenance"]["chosen"]
        del stored["config"]["encoder"]["noise"], stored["config"]["localiser"]
        del stored["config"]["train"]["min_epoch_steps"]


def test_a_run_keeps_its_stored_settings_when_its_recipe_changes(toy, copy, monkeypatch):
    changes = "train.learning_rate = 0.1", "train.patience = 9"
    revise_recipe(copy.with_name("configs"), monkeypatch, *changes)
    before = RunFolder(copy).read().settings
    result = succeed(*toy, f"--workdir={copy}")
    assert "began with: train.learning_rate=0.0003, train.patience=0." in result.err
    assert RunFolder(copy).read().settings == before
    assert settings_to_resume(copy, fields=CLIPS | {"train.patience": 9}).train.patience == 9
    assert settings_to_resume(copy.with_name("new")).train.learning_rate == 0.1


def test_what_the_user_changes_in_a_file_or_leaves_out_counts(workdir):
    config = capera_jax.get_config("timesformer")
    config.train.patience = 3
    assert settings_to_resume(workdir, config).train.patience == 3
    assert settings_to_resume(workdir, fields=without(CLIPS, "train.steps")).train.steps == 0
    with pytest.raises(capera_jax.InputError, match=r"data\.frames was 2 and is now 8"):
        settings_to_resume(workdir, fields=without(CLIPS, "data.frames"))
    config.train.learning_rate = 0.1
    with pytest.raises(capera_jax.InputError, match=r"train\.learning_rate was 0.0003"):
        settings_to_resume(workdir, config)


def test_a_run_of_the_first_release_resumes_without_what_its_recipe_has_gained(copy, monkeypatch):
    store_as_the_first_release(copy)
    revise_recipe(copy.with_name("configs"), monkeypatch, "encoder.noise = 0.7")
    assert settings_to_resume(copy.with_name("new")).encoder.noise == 0.7
    assert settings_to_resume(copy).encoder.noise == 0


@pytest.mark.parametrize("is_old", [False, True], ids=["today's", "the first release's"])
def test_another_recipe_does_not_resume_a_run(copy, is_old):
    if is_old:
        store_as_the_first_release(copy)
    with pytest.raises(capera_jax.InputError, match=r"decoder\.weights was 'random'"):
        settings_to_resume(copy, "timesformer_gpt2")


def test_a_start_from_an_earlier_model_keeps_the_backbone_that_its_recipe_had(copy, tmp_path):
    with edited_record(copy) as stored:
        stored["provenance"]["chosen"] = []
        stored["config"]["encoder"]["weights"] = "facebook/earlier"
    fields = {"train.start_from": copy}
    assert settings_to_resume(tmp_path / "a", fields=fields).encoder.weights == "facebook/earlier"
    fields["encoder.weights"] = "facebook/mine"
    assert settings_to_resume(tmp_path / "a", fields=fields).encoder.weights == "facebook/mine"
