"""Turns off autotuning on a GPU. That holds for a whole process, so the Python API leaves it on."""

import os
from importlib.util import find_spec

# XLA would otherwise compile and time several kernels for each product and each fusion.
UNTUNED = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def cuda_is_installed() -> bool:
    """Returns whether JAX has its plugin for NVIDIA's GPUs, without importing either."""
    return any(find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))


def skip_autotuning() -> None:
    """Adds to XLA_FLAGS those flags that it does not set. Call it before JAX opens a device."""
    given = os.environ.get("XLA_FLAGS", "").strip()
    if given and not given.startswith("--"):  # XLA takes this for the name of a file of flags.
        return
    ours = [f"--{name}={str(x).lower()}" for name, x in UNTUNED.items() if name not in given]
    os.environ["XLA_FLAGS"] = " ".join([*ours, given]).strip()
