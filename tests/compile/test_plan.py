"""`plan --device`, through the command line."""

import json
import subprocess
import sys

import pytest

from tests.support.commands import flags


def plan(*arguments):
    command = [sys.executable, "-m", "capera_jax.main", "plan", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_plan_for_two_hosts_of_a100s_adds_up():
    fields = {"mesh.fsdp": 8, "decoder.tokenizer": "words", "decoder.layers": 1}
    arguments = ["--config=timesformer", "--device=A100", "--devices=16", "--format=json"]
    planned = json.loads(plan(*arguments, *flags(fields)))
    assert planned["device"] == "NVIDIA A100-SXM4-80GB"
    assert planned["mesh"] == {"data": 2, "fsdp": 8, "tensor": 1}
    # A table of 10,112 pieces and one layer of 12 squares of the width, with Adam's two moments.
    matrices = 3 * 4 * (10_112 * 768 + 12 * 768**2) / 1e9
    assert planned["whole_state_gb"] == pytest.approx(matrices, rel=0.02)
    assert planned["state_gb"] == pytest.approx(matrices / 8, rel=0.1)
    parts = sum(planned[f"{name}_gb"] for name in ("state", "batch", "working"))
    assert planned["total_gb"] == pytest.approx(parts)
    assert planned["traffic_gb"]["reduce-scatter"] > 0  # The CPU's compiler makes none.


def test_a_step_that_is_too_large_for_an_l4_is_said_to_be():
    fields = {"train.batch_size": 4096, "decoder.layers": 1, "decoder.tokenizer": "words"}
    text = plan("--config=timesformer", "--device=l4", *flags(fields | {"decoder.width": 12288}))
    assert text.startswith("Compiled for the NVIDIA L4, not measured")
    assert "does not fit in the 17.7 GB that JAX takes by default" in text
