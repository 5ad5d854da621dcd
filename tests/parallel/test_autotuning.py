"""Where JAX can use a GPU, the commands turn off XLA's autotuning."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from capera_jax.parallel.autotuning import skip_autotuning

LEVEL, TRITON = "--xla_gpu_autotune_level", "--xla_gpu_enable_triton_gemm"
# XLA stops the process if it does not know one of its flags.
COMMAND = """
from capera_jax.cli import program

def main(_):
    import jax, os
    print(jax.jit(lambda x: 2 * x)(21), os.environ.get("XLA_FLAGS"))

program.main = main
program.reuse_large_buffers = lambda: print("One arena.")
program.run()
"""


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("--xla_dump_to=a", f"{LEVEL}=0 {TRITON}=false --xla_dump_to=a"),
        (f"{LEVEL}=4", f"{TRITON}=false {LEVEL}=4"),
        (f"{TRITON} {LEVEL}=4", f"{TRITON} {LEVEL}=4"),
        ("flags.txt", "flags.txt"),
    ],
)
def test_a_users_own_flags_are_kept(given, expected, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", given)
    skip_autotuning()
    assert os.environ["XLA_FLAGS"] == expected


def test_with_the_cuda_plugin_a_command_skips_autotuning_and_keeps_its_arenas(tmp_path):
    (tmp_path / "jax_cuda13_plugin").mkdir()
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "XLA_FLAGS": ""}
    command, root = [sys.executable, "-c", COMMAND], Path(__file__).parents[2]
    printed = subprocess.check_output(command, cwd=root, env=environment, text=True)
    assert printed == f"42 {LEVEL}=0 {TRITON}=false\n"
