"""Has the package take an accelerator's branches on a CPU."""

import contextlib
from functools import partial
from types import SimpleNamespace
from unittest import mock

import jax
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from capera_jax.models import layers

BACKENDS = {"cuda": "gpu", "tpu": "tpu"}
A100 = SimpleNamespace(device_kind="NVIDIA A100-SXM4-80GB", compute_capability="8.0")
DEVICES = {"cuda": A100, "tpu": SimpleNamespace(device_kind="TPU v5 lite")}


@contextlib.contextmanager
def pretend(platform, device=None):
    """For tracing. JAX checks cuDNN's arguments as it does on Ampere, its strictest."""
    with (
        mock.patch.object(jax, "default_backend", lambda: BACKENDS[platform]),
        mock.patch.object(jax, "local_devices", lambda: [device or DEVICES[platform]]),
        mock.patch.object(cudnn, "check_cudnn_version", lambda: 91200),
    ):
        yield


@contextlib.contextmanager
def fusing_without_cudnn():
    """Every self-attention takes the fused path, with JAX's reference in the kernel's place."""
    fused = mock.Mock(wraps=partial(layers.attend_fused, kernel="xla"))
    with (
        mock.patch.object(layers, "fusable", lambda query, key, masked: query.shape == key.shape),
        mock.patch.object(layers, "attend_fused", fused),
    ):
        yield
    assert fused.called
