"""C3D (Tran et al., 2015), the backbone of Kim et al.'s captioner."""

from typing import Any

import flax.linen as nn

from capera_jax.models.backbone import Backbone, Features, Frames, convolution, relu_init
from capera_jax.nn.array_types import Array, Float
from capera_jax.nn.linear import Linear

Volumes = Float[Array, "clips frames rows columns channels"]
DEPTHS = (1, 1, 2, 2, 2)


class ConvStage(nn.Module):
    """Applies 3 x 3 x 3 convolutions, and then max pooling."""

    width: int
    depth: int
    pool: tuple[int, int, int]
    dtype: Any

    @nn.compact
    def __call__(self, x: Volumes) -> Volumes:
        for index in range(self.depth):
            x = nn.relu(convolution(self.width, (3, 3, 3), f"conv_{index}", self.dtype)(x))
        # An odd side's last row is pooled alone, as in Caffe, where the weights were trained.
        return nn.max_pool(x, self.pool, self.pool, padding="SAME")


class C3D(Backbone):
    """Gives one token for a clip: fc7, after its ReLU."""

    image_size: int = 112
    width: int = 4096
    frames: int = 16
    channels: tuple[int, ...] = (64, 128, 256, 512, 512)

    def __post_init__(self) -> None:
        if len(self.channels) != len(DEPTHS):
            raise ValueError(f"channels must hold {len(DEPTHS)} widths, one for each stage")
        super().__post_init__()

    @nn.nowrap
    def tokens(self, frames: int) -> int:
        """Returns 1, whatever the number of frames."""
        return 1

    @nn.compact
    def __call__(self, frames: Frames) -> Features:
        x = self.normalise(frames)
        stage = nn.remat(ConvStage) if self.remat else ConvStage
        for index, (width, depth) in enumerate(zip(self.channels, DEPTHS, strict=True)):
            pool = (2, 2, 2) if index else (1, 2, 2)
            x = stage(width, depth, pool, self.dtype, name=f"stage_{index}")(x)
        x = x.transpose(0, 4, 1, 2, 3).reshape(len(x), 1, -1)  # fc6 reads channel by channel.
        for name, axes in (("fc6", ("embed", "mlp")), ("fc7", ("mlp", "embed"))):
            x = nn.relu(Linear(self.width, axes, self.dtype, kernel_init=relu_init, name=name)(x))
        return x
