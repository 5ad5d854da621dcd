"""The training loop: its speed, its early stopping, and the faults that stop it."""

import shutil
from functools import partial

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from capera_jax.evaluation.scorer import Scorer
from capera_jax.storage.shards import read_shard, write_shard
from capera_jax.training import loop, utilisation
from capera_jax.training.logs import Meter
from tests.support.commands import (
    assert_identical,
    capera,
    flags,
    logged,
    parameters,
    read,
    refused,
    succeed,
)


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
    monkeypatch.setattr(loop, "put_host_shard", lambda batch, *_, **__: batch)
    with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed host-to-device"):
        capera(*toy, f"--workdir={tmp_path}")


def test_a_run_stops_early_and_its_second_stage_begins_from_the_best(toy, tmp_path, monkeypatch):
    ciders, seen = iter([5.0, 9.0, 8.0, 7.0, 1.0, 10.0]), []

    def validate(scorer, variables):
        seen.append(jax.device_get(variables))
        return {"val_cider": next(ciders)}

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
    monkeypatch.setattr(Scorer, "validate", lambda *_: {"val_cider": 5.0})
    command = [*toy, f"--workdir={tmp_path}", "--config.train.patience=4"]
    succeed(*command, "--config.train.steps=8")
    assert not (tmp_path / "checkpoints/2").exists()
    assert "no better score since step 2" in succeed(*command, "--config.train.steps=40").err
    assert logged(tmp_path, "step")[-1] == 10
