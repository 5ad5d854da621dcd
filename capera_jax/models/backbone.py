"""What every backbone is: RGB frames in, a few feature vectors for each clip out."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp

from capera_jax.nn.array_types import Array, Float, UInt8

Frames = UInt8[Array, "clips frames height width 3"]
Features = Float[Array, "clips tokens width"]

relu_init = nn.initializers.variance_scaling(2, "fan_in", "normal")  # Keeps the scale past a ReLU.


class Backbone(nn.Module):
    """The fields that all backbones share. What is never trained lives in "constants"."""

    resample: ClassVar[str] = "bilinear"  # How frames are resized for it.
    per_frame: ClassVar[bool] = False  # Whether each token depends on one frame alone.

    image_size: int = 224
    width: int = 768  # Of the output.
    dtype: Any = jnp.float32  # Of the arithmetic; parameters stay float32.
    remat: bool = False  # Recompute each block in the backward pass, to save memory.

    @nn.nowrap
    def tokens(self, frames: int) -> int:
        """How many it gives for a clip: by default one for each frame, and a class token."""
        return frames if self.per_frame else frames + 1

    def normalise(self, frames: Frames) -> Float[Array, "clips frames height width 3"]:
        """Scales pixels as the weights expect. The mean and std are on the scale of 0 to 255."""
        mean = self.variable("constants", "mean", jnp.full, 3, 127.5, jnp.float32).value
        std = self.variable("constants", "std", jnp.full, 3, 63.75, jnp.float32).value
        return ((frames.astype(jnp.float32) - mean) / std).astype(self.dtype)


def scanned(block: type[nn.Module], length: int) -> Any:
    """`length` blocks in a row, compiled once. A block returns its output and None."""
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
    """A convolution with TensorFlow's "same" padding."""
    axes = (*[None] * len(window), None, "embed")
    init = nn.with_logical_partitioning(relu_init, axes)
    return nn.Conv(features, window, stride, dtype=dtype, kernel_init=init, name=name)
