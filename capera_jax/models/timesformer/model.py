"""TimeSformer with divided space-time attention (Bashmal et al., Eqs. 7-13)."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint

from capera_jax.models.backbone import Backbone, Features, Frames, scanned
from capera_jax.nn.array_types import Array, Float
from capera_jax.nn.layers import LAYER_KERNELS, Attention, Heads, Mlp, attend
from capera_jax.nn.linear import Linear, small_normal
from capera_jax.nn.precision import activation_dtype
from capera_jax.parallel import devices

# Slot 0 of every frame holds a copy of the clip's one class token, and the patches follow.
FrameTokens = Float[Array, "clips frames slots width"]

# Motion shows only in products of what a patch holds and when. To find it from scratch in a few
# hundred steps, kernels keep their input's scale, and times start strong beside faint positions.
kernel_init = nn.initializers.variance_scaling(1, "fan_in", "normal")
times_init = nn.initializers.normal(0.5)
# An older JAX gathers an array on every device in order to constrain its layout.
LAYOUTS_SINCE = (0, 11, 2)


def attend_over_time(query: Heads, key: Heads, value: Heads) -> Heads:
    """Lets each slot attend to the same slot of the other frames."""
    return attend(*(x.swapaxes(1, 2) for x in (query, key, value))).swapaxes(1, 2)


def row_major(x: FrameTokens) -> FrameTokens:
    """Keeps a token's features side by side in a GPU's memory, as its products need them.

    Left to choose, XLA lays the tokens out in another order, and transposes them for each product.
    """
    if devices.target().platform != "gpu" or jax.__version_info__ < LAYOUTS_SINCE:
        return x
    return with_layout_constraint(x, Layout(major_to_minor=tuple(range(x.ndim))))


class DividedBlock(nn.Module):
    """Applies attention over time, then attention over space, then an MLP."""

    heads: int
    hidden: int
    dtype: Any

    @nn.compact
    def __call__(self, x: FrameTokens) -> tuple[FrameTokens, None]:
        norm = partial(nn.LayerNorm, epsilon=1e-6, dtype=x.dtype)
        attention = partial(Attention, self.heads, self.dtype, kernel_init)
        mlp = Mlp(self.hidden, dtype=self.dtype, kernel_init=kernel_init, name="mlp")
        is_class = (jnp.arange(x.shape[2]) == 0)[:, None]

        x = row_major(x)
        time = attention(name="time")(norm(name="time_norm")(x), attend_over_time)
        x = jnp.where(is_class, x, x + time)  # Eq. 8
        space = attention(name="space")(norm(name="space_norm")(x))
        x += jnp.where(is_class, space[:, :, :1].mean(1, keepdims=True), space)  # Eq. 9
        x += mlp(norm(name="mlp_norm")(x))  # Eq. 10
        return x, None


class TimeSformer(Backbone):
    """Gives the class token, then one pooled token for each frame. The defaults are ViT-B/16's."""

    kernels = LAYER_KERNELS

    frames: int = 8
    layers: int = 12
    heads: int = 12
    hidden: int = 3072
    patch: int = 16

    def __post_init__(self) -> None:
        if self.image_size % self.patch or self.width % self.heads:
            raise ValueError("patch must divide image_size, and heads must divide width")
        super().__post_init__()

    @nn.compact
    def __call__(self, frames: Frames) -> Features:
        block = nn.remat(DividedBlock, prevent_cse=False) if self.remat else DividedBlock
        stack = scanned(block, self.layers)
        x, _ = stack(self.heads, self.hidden, self.dtype, name="blocks")(self.embed(frames))
        x = nn.LayerNorm(epsilon=1e-6, dtype=x.dtype, name="norm")(x)
        return jnp.concatenate([x[:, :1, 0], x[:, :, 1:].mean(2)], axis=1)  # Eqs. 12-13

    @nn.nowrap
    def embed(self, frames: Frames) -> FrameTokens:
        """Projects each patch, and adds the embeddings of its place and its time (Eq. 7)."""
        clips, grid, patch = len(frames), self.image_size // self.patch, self.patch
        x = self.normalise(frames).reshape(clips, self.frames, grid, patch, grid, patch * 3)
        x = x.swapaxes(3, 4).reshape(clips, self.frames, grid * grid, -1)
        x = Linear(self.width, None, self.dtype, kernel_init=kernel_init, name="patches")(x)

        where = self.param("positions", small_normal, (grid * grid, self.width))
        when = self.param("times", times_init, (self.frames, self.width))
        class_token = self.param("class_token", nn.initializers.normal(0.5), (self.width,))
        class_token = jnp.broadcast_to(class_token, (clips, self.frames, 1, self.width))
        x = jnp.concatenate([class_token, x + where + when[:, None]], axis=2)
        return x.astype(activation_dtype(self.dtype))
