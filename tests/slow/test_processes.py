"""Real processes: the paper's models on several devices, Grain workers, and `plan`."""

import os
import re
import signal

import numpy as np
import pytest

from tests.support.commands import (
    CLIPS,
    MAXVIT,
    TOY,
    finish,
    flags,
    logged,
    read,
    sizes,
    start,
    succeed,
    wait_for,
)
from tests.support.forks import Fork

MODELS = {
    "frozen": ("timesformer", CLIPS),
    "fine-tuned": (
        "maxvit",
        TOY
        | sizes(MAXVIT)
        | {"data.frames": 2, "decoder.layers": 1, "encoder.frozen": False, "data.workers": 0},
    ),
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return f"--config.cache_dir={tmp_path_factory.mktemp('cache')}"


@pytest.mark.parametrize("model", MODELS)
def test_a_batch_of_ten_has_the_same_losses_on_eight_devices(model, cache, tmp_path):
    config, fields = MODELS[model]
    command = [f"--config={config}", cache, *flags(fields | {"train.batch_size": 10})]
    succeed(*command, f"--workdir={tmp_path / 'one'}")
    mesh = {
        "frozen": {},
        "fine-tuned": {"mesh.fsdp": 2, "mesh.tensor": 2},
    }[model]
    result = finish(Fork(*command, *flags(mesh), f"--workdir={tmp_path / 'eight'}", devices=8))
    assert "on 8 device(s)" in result.err
    np.testing.assert_allclose(logged(tmp_path / "eight"), logged(tmp_path / "one"), atol=1e-4)
    norms = [logged(tmp_path / run, "gradient_norm") for run in ("eight", "one")]
    np.testing.assert_allclose(*norms, rtol=1e-3)
    # What eight devices saved opens on one.
    succeed("evaluate", f"--model={tmp_path / 'eight'}", f"--output={tmp_path / 'again'}")
    assert read(tmp_path / "again/predictions/test.json") == read(
        tmp_path / "eight/predictions/test.json"
    )


def test_grain_workers_give_the_batches_that_the_frame_cache_gives(cache, tmp_path):
    fields = CLIPS | {"encoder.frozen": False, "data.augment": True}
    command = ["--config=timesformer", *flags(fields)]
    succeed(*command, cache, f"--workdir={tmp_path / '0'}")
    (tmp_path / "frames").touch()  # So that none can be cached.
    command.append(f"--config.cache_dir={tmp_path}")
    assert "decoded again" in finish(start(*command, f"--workdir={tmp_path / '2'}")).err
    assert logged(tmp_path / "2") == logged(tmp_path / "0")

    process = start(*command, f"--workdir={tmp_path / '2'}", "--config.train.steps=100000")
    wait_for(lambda: (tmp_path / "2/metrics.jsonl").read_text().count("\n") > 8, process)
    os.killpg(process.pid, signal.SIGTERM)  # As Slurm does, to the workers too.
    assert "The same command resumes" in finish(process, status=143).err


def test_with_fsdp_a_device_holds_at_most_a_fifth_of_the_full_size_state():
    fields = {"mesh.fsdp": 8, "train.batch_size": 8, "decoder.tokenizer": "words"}
    plan = finish(Fork("plan", "--config=timesformer_pod", "--devices=8", *flags(fields))).out
    whole, held = map(float, re.search(r"state, of (\S+) GB in all +(\S+) GB", plan).groups())
    assert whole > 12 * 0.14  # Adam holds three numbers for each of over 140 million parameters.
    assert held <= whole / 5
    # The weights come to the activations: once to be used, and once as gradients.
    assert whole / 3 < float(plan.split()[-2]) < whole


def test_data_parallelism_moves_the_gradients_and_little_else():
    command = ["plan", "--config=demo", "--devices=4", "--config.decoder.width=512"]
    plan = finish(Fork(*command, "--config.dtype=float32")).out
    whole = float(re.search(r"state, of (\S+) GB", plan)[1])
    table = 10_112 * 512 * 4e-9  # XLA's CPU compiler sums its gradient for each of its three uses.
    assert float(plan.split()[-2]) == pytest.approx(whole / 3 + 2 * table, rel=0.05)
