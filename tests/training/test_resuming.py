"""A run in a workdir is never passed off as, or replaced by, another."""

import shutil

import pytest

from tests.support.commands import CLIPS, flags, read, refused, succeed


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    fields = CLIPS | {"cache_dir": tmp_path_factory.mktemp("cache"), "train.score_test": False}
    return ["--config=timesformer", *flags(fields)]


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    succeed(*command, f"--workdir={workdir}")
    return workdir


def test_a_resume_keeps_the_model_that_the_run_started_from(command, finished, tmp_path):
    def starting_from(model):
        return [*command, f"--workdir={tmp_path / 'run'}", f"--config.train.start_from={model}"]

    def recorded():
        return read(tmp_path / "run/config.json")["config"]["train"]["start_from"]

    first = shutil.copytree(finished, tmp_path / "first")
    from_scratch = [*command, f"--workdir={finished}", f"--config.train.start_from={first}"]
    assert "train.start_from was '' and is now" in refused(*from_scratch)
    succeed(*starting_from(first))
    assert "holds a different run" in refused(*starting_from(finished))
    succeed(*starting_from(""))
    assert recorded() == str(first)
    moved = first.rename(tmp_path / "moved")
    succeed(*starting_from(moved))
    assert recorded() == str(moved)


def test_the_scores_of_a_run_without_checkpoints_are_not_replaced(command, finished, tmp_path):
    workdir = shutil.copytree(finished, tmp_path / "run")
    shutil.rmtree(workdir / "checkpoints")
    assert "seed was 0" in refused(*command, f"--workdir={workdir}", "--config.seed=1")
    assert read(workdir / "scores/val.json") == read(finished / "scores/val.json")
