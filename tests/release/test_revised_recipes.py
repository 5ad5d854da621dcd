"""Runs of the DNC's recipes, which have changed since a release, go on as they began."""

import json
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from capera_jax.config.reading import flat_fields
from capera_jax.families.user_fields import UserFields
from capera_jax.metrics import meteor
from capera_jax.training.resuming import kept_values, resumed_settings
from capera_jax.training.run_folder import RunFolder
from capera_jax.training.run_setup import RunSetup
from tests.release.checkouts import carry_out, check_out
from tests.support.commands import MEMORY, edited_record, flags, succeed, without

TOY = MEMORY | {"decoder.width": 16, "decoder.embedding": 8, "train.steps": 2, "train.shapes": 1}
TOY |= {"localiser.cells": 4, "localiser.width": 8, "localiser.layers": 1}
RUNS = {"salads": "sweep/with-context/seed0", "dense": "dense"}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Has the release train `dense`, and one run of the sweep `salads_context`."""
    home, rng = tmp_path_factory.mktemp("stored"), np.random.default_rng(0)
    (source := home / "data").mkdir()
    video = {"duration": 8, "timestamps": [[0, 3], [3, 8]], "sentences": ["A cut.", "A mix."]}
    for name, ids in (("train", range(24)), ("val_1", range(24, 27))):
        (source / f"{name}.json").write_text(json.dumps({f"v_{id}": video for id in ids}))
    with h5py.File(source / "features.hdf5", "w") as file:
        for id in range(27):
            file[f"v_{id}/features"] = rng.standard_normal((8, 3), np.float32)
    fields = TOY | {"data.source": source, "cache_dir": home / "cache"}
    code = check_out("bd4c606", tmp_path_factory.mktemp("code"))
    commands = [[f"--config={name}", f"--workdir={home / run}"] for name, run in RUNS.items()]
    carry_out(code, [["completed", *command, *flags(fields)] for command in commands])
    return SimpleNamespace(home=home, fields=fields)


def differing(settings):
    """Returns the fields in which runs differ, but for one that only `caption` reads."""
    first, *others = map(flat_fields, settings)
    return {name for run in others for name in run if run[name] != first[name]} - {"vlm.siglip"}


@pytest.mark.parametrize("recipe", RUNS)
def test_the_same_command_resumes_with_the_same_settings(release, recipe):
    run = RunFolder(release.home / RUNS[recipe])
    assert not differing([RunSetup.of(recipe, release.fields, run).settings, run.read().settings])
    assert not run.read().settings.memory.event_steps


def test_a_run_keeps_the_length_that_its_recipe_had(release, tmp_path):
    shutil.copy(release.home / RUNS["salads"] / "config.json", tmp_path)
    with edited_record(tmp_path) as stored:
        stored["config"]["train"]["steps"] = 600
    user = UserFields.of("salads", without(release.fields, "train.steps"))
    begun = RunFolder(tmp_path).read()
    assert resumed_settings(user, begun, kept_values(user, begun)).train.steps == 600


def test_a_new_run_starts_from_a_model_of_the_earlier_structure(release, tmp_path):
    fields = release.fields | {"train.start_from": release.home / "dense"}
    result = succeed("--config=dense", f"--workdir={tmp_path}", *flags(fields))
    assert "keeps memory.event_steps=0, memory.normalise_reads=False" in result.err


def test_a_sweeps_new_rows_and_seeds_take_the_recipe_that_it_began_with(
    release, tmp_path, monkeypatch
):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)
    folder = shutil.copytree(release.home / "sweep", tmp_path / "sweep")
    command = ["sweep", "--config=salads_context", f"--workdir={folder}", "--seeds=0,1"]
    assert succeed(*command, *flags(release.fields)).err.count("parameters on") == 3
    runs = [RunFolder(run).read().settings for run in folder.glob("*/seed*")]
    assert differing(runs) == {"seed", "memory.context"}
