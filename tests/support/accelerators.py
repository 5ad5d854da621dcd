"""Has the package take an accelerator's branches on a CPU."""

import contextlib
from functools import partial
from typing import NamedTuple
from unittest import mock

from jax._src.cudnn import fused_attention_stablehlo as cudnn

from capera_jax.nn import layers
from capera_jax.parallel import devices


class Device(NamedTuple):
    platform: str
    device_kind: str
    compute_capability: str | None = None


A100 = Device("gpu", "NVIDIA A100-SXM4-80GB", "8.0")
DEVICES = {"cuda": A100, "tpu": Device("tpu", "TPU v5 lite")}


@contextlib.contextmanager
def pretend(platform, device=None):
    """For tracing. JAX checks cuDNN's arguments as it does on Ampere, its strictest."""
    with (
        devices.tracing_for(device or DEVICES[platform]),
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
