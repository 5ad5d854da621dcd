"""Which checkpoints are kept, and what happens when one is damaged."""

import errno
import shutil
from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

from capera_jax.errors import InputError, RunStopped, translate_errors
from capera_jax.nn.variables import TrainState
from capera_jax.weights.checkpoints import Checkpoints


def state(step):
    noise = np.random.default_rng(step).standard_normal(4096, np.float32)
    return jax.device_put(TrainState(np.int32(step), {"params": noise}, (noise**2,)))


ABSTRACT = jax.tree.map(
    lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), state(0)
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    checkpoints = Checkpoints(tmp_path_factory.mktemp("run") / "checkpoints")
    for step, cider in enumerate([1.0, 7.0, 3.0, None, 2.0, 0.0], 1):
        checkpoints.save(step, state(step), cider)
    checkpoints.close()
    return checkpoints.folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "checkpoints")


def largest(folder):
    return max((p for p in folder.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)


def flip_a_bit(step):
    content = bytearray((path := largest(step / "variables")).read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a flipped bit": flip_a_bit,
    "a cut-off array": lambda step: largest(step / "training").write_bytes(b"x"),
    "a lost item": lambda step: shutil.rmtree(step / "variables"),
    "lost notes": lambda step: (step / "_CHECKPOINT_METADATA").unlink(),
    "cut-off metrics": lambda step: (step / "metrics/metrics").write_text("{"),
}


def test_steps_without_a_score_are_saved_in_silence_and_the_latest_is_best(tmp_path, caplog):
    checkpoints = Checkpoints(tmp_path / "checkpoints")
    for step in (1, 2, 3, 4):
        checkpoints.save(step, state(step), None)
    checkpoints.close()
    assert "tracked_metric" not in caplog.text
    assert (checkpoints.steps(), checkpoints.ciders()) == ([4, 3], {})
    assert checkpoints.variables("best", ABSTRACT.variables)[0] == 4


def test_the_best_checkpoint_outlives_later_ones(saved):
    assert sorted(path.name for path in saved.iterdir()) == ["2", "5", "6"]
    for which, wanted in (("best", 2), ("latest", 6), ("5", 5)):
        step, variables = Checkpoints(saved).variables(which, ABSTRACT.variables)
        assert step == wanted
        assert jnp.array_equal(variables["params"], state(wanted).variables["params"])
    with pytest.raises(InputError, match="best, latest, 2, 5, 6"):
        Checkpoints(saved).variables("3", ABSTRACT.variables)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_newest_checkpoint_is_passed_over_and_kept(folder, damage, warnings):
    DAMAGE[damage](folder / "6")
    size = sum(path.stat().st_size for path in (folder / "6").rglob("*"))
    checkpoints = Checkpoints(folder)
    jax.tree.map(np.testing.assert_array_equal, checkpoints.resume(ABSTRACT), state(5))
    assert "step 6 is damaged" in warnings.text
    for step in (6, 7, 8):
        checkpoints.save(step, state(step), 1.0)
    checkpoints.close()
    assert sorted(path.name for path in folder.iterdir()) == ["2", "7", "8"]
    assert sum(path.stat().st_size for path in (folder.parent / "damaged/6-1").rglob("*")) == size


def test_a_damaged_best_gives_way_to_the_next_best_and_reading_changes_nothing(folder):
    flip_a_bit(folder / "2")
    assert Checkpoints(folder).variables("best", ABSTRACT.variables)[0] == 5
    with pytest.raises(RunStopped, match="No checkpoint of step 2 in"):
        Checkpoints(folder).variables("2", ABSTRACT.variables)
    assert [path.name for path in folder.parent.iterdir()] == ["checkpoints"]


@pytest.mark.parametrize("name, size", [("params", 5), ("other", 4096)])
def test_another_models_checkpoint_is_not_taken_for_a_damaged_one(folder, name, size):
    edited = {name: ABSTRACT.variables["params"].update(shape=(size,))}
    with pytest.raises(InputError, match="a model with other parameters"):
        Checkpoints(folder).resume(ABSTRACT._replace(variables=edited))


def test_a_copy_under_another_name_is_no_checkpoint(folder):
    shutil.copytree(folder / "2", folder / "best_9")
    assert Checkpoints(folder).ciders() == {6: 0.0, 5: 2.0, 2: 7.0}
    assert Checkpoints(folder).latest == 6


def test_with_none_sound_the_run_stops_and_nothing_is_moved(folder):
    for step in folder.iterdir():
        flip_a_bit(step)
    with pytest.raises(RunStopped, match="6 or 5 or 2"):
        Checkpoints(folder).resume(ABSTRACT)
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize(
    "error", [ValueError("UNAVAILABLE: HTTP 503"), OSError(errno.EIO, "", "x")]
)
def test_a_store_that_is_out_of_reach_is_not_taken_for_damage(folder, error, monkeypatch):
    monkeypatch.setattr(ocp.CheckpointManager, "restore", Mock(side_effect=error))
    with pytest.raises(type(error)), translate_errors():
        Checkpoints(folder).resume(ABSTRACT)
    assert (folder / "6").is_dir()
