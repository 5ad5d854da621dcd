"""`benchmarks.bare` needs few packages, and its checks can fail. The rehearsal runs the checks."""

import json
import subprocess
import sys

import jax
import pytest

from benchmarks import bare
from benchmarks.offline.bundle import ROOT
from tests.support.accelerators import fusing_without_cudnn

ABSENT = (
    "array_record av bs4 clu dnc grain h5py huggingface_hub jaxtyping ml_collections PIL pyarrow "
    "pydantic safetensors srt tensorboardX tensorflow_datasets tokenizers tqdm transformers webvtt"
)
ON_A_BARE_IMAGE = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({ABSENT.split()}))
from capera_jax.training import peaks
peaks.PEAKS["cpu"] = 10
runpy.run_module("benchmarks.bare", run_name="__main__")
"""


def test_the_bare_command_needs_only_jax_flax_optax_and_pytorch():
    names = ["cached", "search", "cached_peer"]
    command = [sys.executable, "-c", ON_A_BARE_IMAGE, "--only", *names]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    *ours, peer = map(json.loads, lines[1:])
    assert [line["part"] for line in (*ours, peer)] == names
    assert all(0 < line["utilisation"] < 1 for line in ours)
    rates = ours[0]["examples_per_second"], peer["peer_examples_per_second"]
    assert peer["ratio"] == pytest.approx(rates[0] / rates[1], rel=0.01)


def test_the_bare_command_fails_on_a_kernel_that_sees_the_padding(monkeypatch, capsys):
    attention = jax.nn.dot_product_attention

    def careless(*heads, key_value_seq_lengths, **options):
        return attention(*heads, **options)

    with fusing_without_cudnn():
        bare.main(["--only", "check_attention"])
        monkeypatch.setattr(jax.nn, "dot_product_attention", careless)
        with pytest.raises(SystemExit, match="Failed: check_attention"):
            bare.main(["--only", "check_attention"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["value_error"] > 0.1
