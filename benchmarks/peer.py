"""Puts a PyTorch peer on the device, and at the sizes and the precision, that our side has."""

import importlib
import sys
from types import ModuleType
from typing import Any

import jax

from benchmarks.timing import Work


def device() -> str:
    """Returns PyTorch's name for the device that JAX uses."""
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


def on_device(work: Work) -> Work:
    """Wraps the work so that on a GPU it runs in bfloat16, and returns only once it is done."""
    import torch

    def run() -> None:
        # The work may take optimizer steps, which would outdate cached casts of the weights.
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            work()
        wait()

    return run if device() == "cuda" else work


def wait() -> None:
    """Returns once the device has done all that PyTorch has queued for it."""
    import torch

    if device() == "cuda":
        torch.cuda.synchronize()


def stack_config(model: Any, width: int) -> dict[str, int]:
    """Returns the sizes of one of our transformers under Hugging Face's names."""
    return {
        "hidden_size": width,
        "num_hidden_layers": model.layers,
        "num_attention_heads": model.heads,
        "intermediate_size": model.hidden,
    }


def tower_config(tower: Any, width: int) -> dict[str, int]:
    """Returns the sizes of one of our image towers under Hugging Face's names."""
    return stack_config(tower, width) | {"image_size": tower.image_size, "patch_size": tower.patch}


def import_timm() -> Any:
    # PyPI's torchvision, which timm imports, cannot declare its detection operators to a CPU build
    # of PyTorch. MaxViT uses none of them.
    sys.modules["torchvision._meta_registrations"] = ModuleType("unused")
    return importlib.import_module("timm")
