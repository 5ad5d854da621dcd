"""Fixtures for a finished run of a toy TimeSformer, which is trained once for all test files."""

import shutil

import pytest


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The command line that trains the run, without its workdir."""
    from tests.support.commands import CLIPS, flags  # Every test file loads this plugin.

    return ["--config=timesformer", *flags(CLIPS | {"cache_dir": tmp_path_factory.mktemp("cache")})]


@pytest.fixture(scope="session")
def workdir(toy, tmp_path_factory):
    """The finished run. A test that changes it takes the `copy` instead."""
    from tests.support.commands import succeed

    path = tmp_path_factory.mktemp("runs") / "toy run"
    result = succeed(*toy, f"--workdir={path}")
    assert "RANDOM weights" in result.out
    assert "truth: " in result.err  # Samples are logged at each validation.
    return path


@pytest.fixture
def copy(workdir, tmp_path):
    return shutil.copytree(workdir, tmp_path / "copy")
