"""Both demos, with dropout on, over meshes and hosts, and under signals and kills.

KILLS=20 runs the full set of kills.
"""

import functools
import os
import random
import shutil
import signal
import time

import numpy as np
import psutil
import pytest

from tests.support.commands import (
    assert_identical,
    finish,
    flags,
    logged,
    parameters,
    read,
    run_on_devices,
    start_hosts,
    succeed,
    wait_for,
)
from tests.support.forks import Fork
from tests.support.siglip_files import write_photos
from tests.support.smolvlm_files import write_smolvlm

SHORT = {"data.examples": 56, "decoder.dropout": 0.1}
SHORT |= {"train.steps": 20, "train.batch_size": 10, "train.log_every": 1}
SHORT |= {"train.schedule": "constant", "train.warmup_steps": 5, "train.learning_rate": 1e-3}
SHORT |= {"encoder.sizes.width": 32, "encoder.sizes.hidden": 32, "decode.max_length": 12}
SHORT |= {"decoder.width": 32}
OWN_FIELDS = {"demo": {"decoder.layers": 1}, "demo_dnc": {"memory.dropout": 0.1}}
TOLERANCES = {"demo": 1e-4, "demo_dnc": 1e-2}  # The DNC's sort amplifies rounding.
KILLS = int(os.environ.get("KILLS", 4))
both_demos = pytest.mark.parametrize("demo", TOLERANCES)


def command(demo, folder, name, **fields):
    fields = SHORT | OWN_FIELDS[demo] | {"cache_dir": folder / f"{name}-cache"} | fields
    return [f"--config={demo}", f"--workdir={folder / name}", *flags(fields)]


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    @functools.cache
    def train(demo):
        folder = tmp_path_factory.mktemp(demo)
        succeed(*command(demo, folder, "run"))
        return folder / "run"

    return train


def rows(workdir):
    log = workdir / "metrics.jsonl"
    return log.read_text().count("\n") if log.exists() else 0


def assert_follows(workdir, reference, demo):
    np.testing.assert_allclose(
        logged(workdir)[:20], logged(reference), atol=TOLERANCES[demo], rtol=0
    )
    norms = [logged(run, "gradient_norm")[0] for run in (workdir, reference)]
    assert norms[0] == pytest.approx(norms[1], rel=TOLERANCES[demo] / 10)


@pytest.mark.parametrize(
    ("demo", "mesh"), [("demo", "1x8x1"), ("demo", "2x2x2"), ("demo_dnc", "8x1x1")]
)
def test_every_mesh_has_the_losses_of_one_device(demo, mesh, one_device, tmp_path):
    """The tests of two hosts have the other meshes, and that of the localiser the DNC on 2x2x2."""
    sizes = dict(zip(("mesh.data", "mesh.fsdp", "mesh.tensor"), mesh.split("x"), strict=True))
    fields = sizes | {"cache_dir": one_device(demo).parent / "run-cache"}
    result = finish(Fork(*command(demo, tmp_path, "run", **fields), devices=8))
    assert "on 8 device(s)" in result.err
    assert_follows(tmp_path / "run", one_device(demo), demo)


@pytest.mark.parametrize("rank", [4, 0], ids=["lora", "all"])
def test_the_vlm_has_the_losses_of_one_device_and_resumes_on_another_mesh(rank, tmp_path):
    fields = {"encoder.weights": write_smolvlm(tmp_path / "weights"), "vlm.lora_rank": rank}
    fields |= {"data.source": write_photos(tmp_path / "photos"), "cache_dir": tmp_path / "cache"}
    fields |= {"encoder.frozen": bool(rank), "dtype": "float32", "train.schedule": "constant"}
    fields |= {"train.log_every": 1, "train.shapes": 1, "train.steps": 6, "decode.max_length": 4}
    one, many = (
        ["--config=uavic", f"--workdir={tmp_path / name}", *flags(fields)] for name in "ab"
    )
    succeed(*one)
    finish(Fork(*many, *flags({"mesh.fsdp": 2, "mesh.tensor": 2, "train.steps": 3}), devices=8))
    for host in start_hosts(*many, "--config.mesh.fsdp=4", start=Fork):
        finish(host)
    np.testing.assert_allclose(logged(tmp_path / "b"), logged(tmp_path / "a"), atol=1e-4, rtol=0)
    assert read(tmp_path / "b/predictions/test.json") == read(tmp_path / "a/predictions/test.json")


def test_the_localiser_has_the_losses_of_one_device_and_finds_the_same_events(tmp_path):
    fields = {"localiser.enabled": True, "localiser.cells": 16, "localiser.width": 16}
    fields |= {"localiser.layers": 2, "localiser.noise": 1, "cache_dir": tmp_path / "cache"}
    one, many = (command("demo_dnc", tmp_path, name, **fields) for name in "ab")
    succeed(*one)
    for host in start_hosts(*many, *flags({"mesh.fsdp": 2, "mesh.tensor": 2}), devices=4):
        finish(host)
    assert_follows(tmp_path / "b", tmp_path / "a", "demo_dnc")
    losses = (logged(tmp_path / name, "localiser_loss") for name in "ab")
    np.testing.assert_allclose(*losses, atol=1e-3, rtol=0)
    succeed("evaluate", f"--model={tmp_path / 'b'}", f"--output={tmp_path / 'alone'}")
    ours, alone = (read(tmp_path / name / "predictions/test_dense.json") for name in ("b", "alone"))
    assert ours == alone


def test_one_step_of_the_dnc_has_the_same_gradients_on_every_mesh():
    run_on_devices("tests.support.dnc_on_meshes", 8)


@both_demos
def test_two_hosts_have_the_losses_of_one_and_count_each_example_once(demo, one_device, tmp_path):
    hosts = start_hosts(*command(demo, tmp_path, "run", **{"mesh.fsdp": 2}))
    leader, other = (finish(host) for host in hosts)
    assert "on 4 device(s)" in leader.err
    assert "CIDEr-D" in leader.out
    assert "CIDEr-D" not in other.out + other.err
    assert_follows(tmp_path / "run", one_device(demo), demo)
    # Seven videos divide neither among the hosts nor among the devices.
    evaluate = ["evaluate", f"--model={tmp_path / 'run'}", "--ablate=all"]
    succeed(*evaluate, f"--output={tmp_path / 'alone'}")
    for host in start_hosts(*evaluate, f"--output={tmp_path / 'both'}", start=Fork):
        finish(host)
    saved = list((tmp_path / "alone/predictions").iterdir())
    assert len(saved) == {"demo": 3, "demo_dnc": 4}[demo]
    assert all(read(path) == read(tmp_path / "both/predictions" / path.name) for path in saved)
    assert read(tmp_path / "run/predictions/test.json") == read(saved[0].with_name("test.json"))
    ours, alone = (read(tmp_path / folder / "scores/test.json") for folder in ("run", "alone"))
    del alone["ablations"]
    assert ours.pop("loss") == pytest.approx(alone.pop("loss"), abs=1e-3)
    assert ours | {"seconds": 0} == alone | {"seconds": 0}


def test_sigterm_to_one_host_saves_on_both_and_one_process_goes_on(one_device, tmp_path):
    demo, workdir = "demo", tmp_path / "run"
    hosts = start_hosts(*command(demo, tmp_path, "run", **{"train.steps": 10_000}), start=Fork)
    wait_for(lambda: rows(workdir), hosts[0])
    hosts[1].send_signal(signal.SIGTERM)
    leader, _ = (finish(host, status=143) for host in hosts)
    saved = logged(workdir, "step")[-1]
    assert f"Saved step {saved}." in leader.err

    steps = {"train.steps": max(20, saved + 5)}
    assert f"Resuming from step {saved}" in succeed(*command(demo, tmp_path, "run", **steps)).err
    assert logged(workdir, "step") == list(range(1, steps["train.steps"] + 1))
    assert_follows(workdir, one_device(demo), demo)


def test_sigterm_before_a_resumed_jobs_first_step_is_not_lost(one_device, tmp_path):
    workdir = shutil.copytree(one_device("demo"), tmp_path / "run")
    hosts = start_hosts(*command("demo", tmp_path, "run", **{"train.steps": 100}), start=Fork)
    wait_for(lambda: any(tmp_path.glob("run-cache/datasets/*")), hosts[0], pause=0.01)
    hosts[1].send_signal(signal.SIGTERM)
    for host in hosts:
        finish(host, status=143)
    assert (workdir / "checkpoints/21").is_dir()


@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_host_dies_the_other_fails_instead_of_hanging(victim, tmp_path):
    hosts = start_hosts(*command("demo", tmp_path, "run", **{"train.steps": 10**6}))
    try:
        wait_for(lambda: rows(tmp_path / "run"), hosts[0])
        hosts[victim].kill()
        hosts[1 - victim].communicate(timeout=300)
        assert hosts[1 - victim].returncode not in (0, 2, 3, 4)  # So a launcher starts it again.
    finally:
        for host in hosts:
            host.kill()


def test_a_mistake_that_only_the_leader_sees_ends_both_hosts_alike(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.json").write_text("{}")
    for host in start_hosts(*command("demo", tmp_path, "run")):
        assert "is not a workdir" in finish(host, status=2).err


def kill_when(process, condition):
    """Freezes the process first, to be sure that the condition holds when it dies."""
    while True:
        wait_for(condition, process, pause=0.005)
        process.send_signal(signal.SIGSTOP)
        wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, process)
        if condition():
            process.kill()
            return finish(process, status=-signal.SIGKILL)
        process.send_signal(signal.SIGCONT)


@both_demos
def test_a_run_that_is_killed_again_and_again_ends_as_an_undisturbed_one(demo, tmp_path):
    steps, rng = 15 * KILLS, random.Random(0)
    fields = {"train.steps": steps, "train.checkpoint_every": 5, "train.schedule": "cosine"}
    workdir, arguments = tmp_path / "run", command(demo, tmp_path, "run", **fields)
    succeed(*command(demo, tmp_path, "calm", **fields))

    def fresh(pattern):
        """Whether there is a path of this kind that no earlier process left."""
        began = time.time()

        def exists():
            try:
                return any(path.stat().st_mtime > began for path in tmp_path.glob(pattern))
            except FileNotFoundError:
                return False

        return exists

    def some_steps_on():
        rewritten, goal = fresh("run/metrics.jsonl"), rows(workdir) + rng.randint(1, 9)
        return lambda: rewritten() and rows(workdir) >= goal

    preparing = functools.partial(fresh, "run-cache/datasets/**/*incomplete*")
    saving = functools.partial(fresh, "run/checkpoints/*tmp*/*")
    moments = [preparing] * -(-KILLS // 7) + [some_steps_on, saving] * KILLS
    for moment in moments[:KILLS]:
        kill_when(Fork(*arguments), moment())

    process = Fork(*arguments)
    wait_for(some_steps_on(), process, pause=0.005)
    process.send_signal(signal.SIGTERM)
    assert "The same command resumes" in finish(process, status=143).err
    assert (workdir / "checkpoints" / str(rows(workdir))).is_dir()

    finish(Fork(*arguments))
    assert logged(workdir, "step") == list(range(1, steps + 1))
    assert logged(workdir) == logged(tmp_path / "calm")
    assert_identical(parameters(workdir), parameters(tmp_path / "calm"))
