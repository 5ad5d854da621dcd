"""Defines what every backbone is: it turns a clip's RGB frames into a few feature vectors."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp

from capera_jax.nn.array_types import Array, Float, UInt8
from capera_jax.nn.quantisation import KernelAxes

Frames = UInt8[Array, "clips frames height width 3"]
Features = Float[Array, "clips tokens width"]

relu_init = nn.initializers.variance_scaling(2, "fan_in", "normal")  # He et al. 2015.


class Backbone(nn.Module):
    """Has the fields that all backbones share. What is never trained is kept in "constants"."""

    resample: ClassVar[str] = "bilinear"  # Frames are resized for it by this method.
    per_frame: ClassVar[bool] = False  # If so, it gives one token for each frame, from that alone.
    kernels: ClassVar[KernelAxes] = {}  # These belong to `Linear`, so they can be held narrower.

    image_size: int = 224
    width: int = 768  # Each token of the output has this width.
    dtype: Any = jnp.float32  # It computes in this type. Parameters stay float32.
    remat: bool = False  # If so, the backward pass recomputes each block, to save memory.

    @nn.nowrap
    def tokens(self, frames: int) -> int:
        """Returns the number of tokens for a clip: one a frame, and by default a class token."""
        return frames if self.per_frame else frames + 1

    def normalise(self, frames: Frames) -> Float[Array, "clips frames height width 3"]:
        """Scales pixels as the weights expect. The mean and std are on the scale of 0 to 255."""
        mean = self.variable("constants", "mean", jnp.full, 3, 127.5, jnp.float32).value
        std = self.variable("constants", "std", jnp.full, 3, 63.75, jnp.float32).value
        return ((frames.astype(jnp.float32) - mean) / std).astype(self.dtype)


def scanned(block: type[nn.Module], length: int) -> Any:
    """Returns `length` blocks in a row, compiled once. A block returns its output and None."""
    return nn.scan(
        block,
        variable_axes={"params": 0, "constants": 0},
        split_rngs={"params": True},
        length=length,
        metadata_params={nn.PARTITION_NAME: "layers"},
    )


def convolution(
    features: int, window: tuple[int, ...], name: str, dtype: Any, stride: int = 1
) -> nn.Conv:
    """Returns a convolution with TensorFlow's "same" padding."""
    axes = (*[None] * len(window), None, "embed")
    init = nn.with_logical_partitioning(relu_init, axes)
    return nn.Conv(features, window, stride, dtype=dtype, kernel_init=init, name=name)
