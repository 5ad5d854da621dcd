"""The accelerator benchmarks keep running, at their toy size."""

import json
import subprocess
import sys

import jax
import pytest

from benchmarks import accelerator, bare, workload
from capera_jax.training import utilisation
from tests.accelerators import fusing_without_cudnn
from tests.commands import ROOT


def test_each_part_has_a_peer_and_a_utilisation(real_data, monkeypatch):
    monkeypatch.setitem(utilisation.PEAKS, "cpu", 10)
    result = accelerator.run()
    for part in ("cached", "fine_tuning", "search", "dnc"):
        assert result[f"{part}_peer_seconds"] > 0
        assert 0 < result[f"{part}_utilisation"] < 1


ABSENT = (
    "array_record av bs4 clu dnc grain h5py huggingface_hub jaxtyping ml_collections PIL pyarrow "
    "pydantic safetensors srt tensorboardX tensorflow_datasets tokenizers tqdm transformers webvtt"
)
ON_A_BARE_IMAGE = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({ABSENT.split()}))
runpy.run_module("benchmarks.bare", run_name="__main__")
"""


def test_the_bare_command_needs_only_jax_flax_optax_and_pytorch():
    command = [sys.executable, "-c", ON_A_BARE_IMAGE]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    parts = {part["part"]: part for part in map(json.loads, lines[1:])}
    assert list(parts) == list(bare.parts(workload.TOY, {}))
    assert parts["fine_tuning_peer"]["ratio"] > 0
    assert 0 < parts["check_captioner"]["gradient_error"] < 0.1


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
