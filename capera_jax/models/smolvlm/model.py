"""SmolVLM's vision tower (Marafioti et al. 2025), which makes tokens for its language model."""

import flax.linen as nn

from capera_jax.models.backbone import Backbone, Features, Frames
from capera_jax.models.siglip.model import encode_patches
from capera_jax.nn.layers import LAYER_KERNELS
from capera_jax.nn.linear import Linear


class SmolVlmVision(Backbone):
    """Runs SigLIP's tower without its head, then the connector. Defaults are the 256M model's."""

    resample = "lanczos"
    frames_apart = True  # Each frame's tokens can be computed alone, and one fills a CPU's caches.
    kernels = LAYER_KERNELS | {"connector/kernel": (0,)}

    image_size: int = 512
    width: int = 576
    tower_width: int = 768
    layers: int = 12
    heads: int = 12
    hidden: int = 3072
    patch: int = 16
    shuffle: int = 4  # A square of so many patches on a side becomes one token.

    def __post_init__(self) -> None:
        if not self.side or self.image_size // self.patch % self.shuffle:
            raise ValueError("shuffle must divide the number of patches on a side")
        if self.tower_width % self.heads:
            raise ValueError("heads must divide tower_width")
        super().__post_init__()

    @property
    def side(self) -> int:
        """The number of tokens along each side of a frame."""
        return self.image_size // self.patch // self.shuffle

    @nn.nowrap
    def tokens(self, frames: int) -> int:
        """Returns the number of tokens for a clip, which has a square grid for each frame."""
        return frames * self.side**2

    @nn.compact
    def __call__(self, frames: Frames) -> Features:
        x = encode_patches(self, frames, self.tower_width)
        squares = x.reshape(-1, self.side, self.shuffle, self.side, self.shuffle * self.tower_width)
        x = squares.swapaxes(2, 3).reshape(len(frames), self.tokens(frames.shape[1]), -1)
        return Linear(self.width, ("mlp", "embed"), self.dtype, bias=False, name="connector")(x)
