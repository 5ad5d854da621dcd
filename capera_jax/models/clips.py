"""The encoder of CapERA's two models, which turns a clip into visual tokens."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from capera_jax.models.decoder import Contexts
from capera_jax.nn.array_types import Array, Float, PRNGKeyArray, Shaped
from capera_jax.nn.layers import Block, exact_gelu
from capera_jax.nn.linear import Linear, small_normal


class Centre(nn.Module):
    """Subtracts the mean of the training features, and divides by their deviation."""

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        mean = self.variable("constants", "mean", jnp.zeros, x.shape[-1:]).value
        return (x - mean) / self.variable("constants", "deviation", jnp.ones, ()).value


class FrameFusion(nn.Module):
    """Joins the features of separately encoded frames (Bashmal et al., Eqs. 1-5)."""

    width: int = 768
    temporal: bool = True
    heads: int = 8
    hidden: int = 512
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, features: Float[Array, "clips frames features"]) -> Contexts:
        clips, frames, _ = features.shape
        x = exact_gelu(Linear(self.width, ("embed", "mlp"), self.dtype, name="project")(features))
        if not self.temporal:
            return x  # Eq. 2
        token = self.param("token", small_normal, (1, 1, self.width))
        position = self.param("position", small_normal, (frames + 1, self.width))
        x = Linear(self.width, ("mlp", "embed"), self.dtype, name="embed")(x)
        x = jnp.concatenate([token.repeat(clips, axis=0), x], axis=1) + position  # Eq. 3
        return Block(self.heads, self.hidden, dtype=self.dtype, name="block")(x.astype(self.dtype))


class ClipEncoder(nn.Module):
    """Takes frames if it holds the backbone, and otherwise the frozen backbone's features."""

    backbone: nn.Module | None = None
    fusion: FrameFusion | None = None
    centre: Centre | None = None

    def __call__(
        self, inputs: Shaped[Array, "clips ..."], carry: None, key: PRNGKeyArray | None = None
    ) -> tuple[Contexts, None]:
        features = inputs if self.backbone is None else self.backbone(inputs)
        features = features if self.centre is None else self.centre(features)
        return features if self.fusion is None else self.fusion(features), carry
