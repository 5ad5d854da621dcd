"""MaxViT (Tu et al., 2022) as a per-frame backbone, in the form of the released weights."""

from functools import partial, reduce
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from capera_jax.models.backbone import Backbone, Features, Frames, convolution, relu_init, scanned
from capera_jax.nn.array_types import Array, Float
from capera_jax.nn.layers import Block, attend
from capera_jax.nn.linear import Linear, small_normal

Maps = Float[Array, "images rows columns channels"]
EXPANSION = 4  # The MLPs and MBConv widen by this factor, and squeeze-excitation narrows by it.


class FixedBatchNorm(nn.Module):
    """Normalises by stored statistics, which no batch ever changes."""

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        shape = x.shape[-1:]
        mean = self.variable("constants", "mean", jnp.zeros, shape).value
        variance = self.variable("constants", "variance", jnp.ones, shape).value
        scale = self.param("scale", nn.initializers.ones, shape) * jax.lax.rsqrt(variance + 1e-3)
        bias = self.param("bias", nn.initializers.zeros, shape) - mean * scale
        return (x * scale + bias).astype(x.dtype)


class Depthwise(nn.Module):
    """Applies a 3 x 3 convolution to each channel alone, with TensorFlow's "same" padding.

    As a sum of nine shifted maps it fuses with its neighbours into one pass over memory.
    """

    stride: int

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        kernel = self.param("kernel", relu_init, (3, 3, 1, x.shape[-1]))
        edge = (2 - self.stride, 1)  # At stride 2 the side is even.
        x = jnp.pad(x, ((0, 0), edge, edge, (0, 0)))
        shifts = [slice(start, x.shape[1] - 2 + start, self.stride) for start in range(3)]
        taps = (x[:, shifts[i], shifts[j]] * kernel[i, j, 0] for i, j in np.ndindex(3, 3))
        return reduce(jnp.add, taps).astype(x.dtype)


class MBConv(nn.Module):
    """Applies an inverted bottleneck with squeeze-excitation."""

    width: int
    stride: int
    dtype: Any

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        linear, wide = partial(Linear, dtype=self.dtype), EXPANSION * self.width
        shortcut = nn.avg_pool(x, (2, 2), (2, 2)) if self.stride == 2 else x
        if x.shape[-1] != self.width:
            shortcut = linear(self.width, (None, "embed"), name="shortcut")(shortcut)

        x = FixedBatchNorm(name="input_norm")(x)
        x = linear(wide, ("embed", "mlp"), name="up", bias=False)(x)
        x = nn.gelu(FixedBatchNorm(name="up_norm")(x))
        x = Depthwise(self.stride, name="depthwise")(x)
        x = nn.gelu(FixedBatchNorm(name="depthwise_norm")(x))
        gate = linear(self.width // EXPANSION, ("mlp", None), name="squeeze")(x.mean((1, 2)))
        gate = nn.sigmoid(linear(wide, (None, "mlp"), name="excite")(nn.silu(gate)))
        return shortcut + linear(self.width, ("mlp", "embed"), name="down")(x * gate[:, None, None])


class PartitionedBlock(nn.Module):
    """Applies a transformer layer to groups of window x window cells, with a relative bias."""

    heads: int
    window: int
    spread: bool  # If so, a group's cells are spread over the map as a grid, and not adjacent.
    dtype: Any

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        images, side, _, width = x.shape
        window, count = self.window, side // self.window
        table = self.param("offsets", small_normal, (self.heads, 2 * window - 1, 2 * window - 1))
        rows, columns = np.divmod(np.arange(window**2), window)
        bias = table[:, rows - rows[:, None] + window - 1, columns - columns[:, None] + window - 1]

        split = (window, count) if self.spread else (count, window)
        order = (0, 2, 4, 1, 3, 5) if self.spread else (0, 1, 3, 2, 4, 5)
        groups = x.reshape(images, *split, *split, width).transpose(order)
        block = Block(self.heads, EXPANSION * width, nn.gelu, 1e-5, self.dtype, name="block")
        y = block(groups.reshape(-1, window**2, width), partial(attend, bias=bias))
        return y.reshape(groups.shape).transpose(np.argsort(order)).reshape(x.shape)


class MaxViTBlock(nn.Module):
    """Applies MBConv, then attention within windows, then attention across a grid."""

    width: int
    stride: int
    heads: int
    window: int
    dtype: Any

    @nn.compact
    def __call__(self, x: Maps) -> tuple[Maps, None]:
        x = MBConv(self.width, self.stride, self.dtype, name="conv")(x)
        x = PartitionedBlock(self.heads, self.window, False, self.dtype, name="window")(x)
        return PartitionedBlock(self.heads, self.window, True, self.dtype, name="grid")(x), None


class MaxViT(Backbone):
    """Gives each frame's global average pool. The defaults are MaxViT-S's."""

    resample = "bicubic"
    per_frame = True

    stem: int = 64
    depths: tuple[int, ...] = (2, 2, 5, 2)  # Each stage halves the side and doubles the width.
    head_size: int = 32

    def __post_init__(self) -> None:
        stride, step = 2 ** (len(self.depths) + 1), self.head_size * 2 ** (len(self.depths) - 1)
        if self.image_size % stride or self.width % step:
            raise ValueError(f"image_size must be a multiple of {stride}, and width of {step}")
        super().__post_init__()

    @property
    def widths(self) -> list[int]:
        """The width of each stage."""
        return [self.width // 2**halvings for halvings in reversed(range(len(self.depths)))]

    @property
    def window(self) -> int:
        """The side of a window or grid, which is that of the last stage's whole map."""
        return self.image_size // 2 ** (len(self.depths) + 1)

    @nn.compact
    def __call__(self, frames: Frames) -> Features:
        x = self.normalise(frames).reshape(-1, self.image_size, self.image_size, 3)
        x = convolution(self.stem, (3, 3), "stem_1", self.dtype, stride=2)(x)
        x = nn.gelu(FixedBatchNorm(name="stem_norm")(x))
        x = convolution(self.stem, (3, 3), "stem_2", self.dtype)(x)

        block = nn.remat(MaxViTBlock) if self.remat else MaxViTBlock
        for stage, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True)):
            shared = (width // self.head_size, self.window, self.dtype)
            x, _ = block(width, 2, *shared, name=f"stage_{stage}_first")(x)
            if depth > 1:
                x, _ = scanned(block, depth - 1)(width, 1, *shared, name=f"stage_{stage}_rest")(x)
        return x.mean((1, 2)).reshape(*frames.shape[:2], self.width)
