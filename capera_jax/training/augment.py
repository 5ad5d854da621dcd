"""Augments frames on the devices, from the step's key, so that the host sends only bytes."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, UInt8

from capera_jax.models.caption_model import Batch
from capera_jax.nn.variables import Variables
from capera_jax.training.step import Objective, Sums

STREAM = 2**31 - 1  # Objectives fold smaller numbers into the step's key.


@jax.named_scope("augment")
def augment(
    frames: UInt8[Array, "frames size size 3"], key: PRNGKeyArray
) -> Float[Array, "frames size size 3"]:
    """Applies one random crop, brightness and contrast to a clip whose values run from 0 to 255.

    Nothing is flipped, turned or tinted, since captions name directions and colours.
    """
    side_key, corner_key, light_key = jax.random.split(key, 3)
    zoom = 1 / jax.random.uniform(side_key, minval=0.8, maxval=1.0)
    corner = jax.random.uniform(corner_key, (2,)) * frames.shape[1] * (zoom - 1)
    image = jax.image.scale_and_translate(
        frames.astype(jnp.float32),
        frames.shape,
        spatial_dims=(1, 2),
        scale=jnp.full(2, zoom),
        translation=-corner,
        method="linear",
        precision=jax.lax.Precision.DEFAULT,
    )
    brightness, contrast = jax.random.uniform(light_key, (2,), minval=0.8, maxval=1.2)
    mean = image.mean()
    return (((image - mean) * contrast + mean) * brightness).clip(0, 255)


@dataclass(frozen=True)
class Augmented:
    """Wraps an objective so that it is computed on augmented frames."""

    objective: Objective

    def __call__(
        self, model: nn.Module, variables: Variables, batch: Batch, key: PRNGKeyArray
    ) -> Sums:
        """Returns the objective's sums for this batch, after its clips have been augmented."""
        # A clip's draw follows its place in the whole batch, however that is split or sharded.
        rows, ids = batch.captions.contexts, batch.captions.context_ids
        places = jnp.zeros(len(batch.inputs), ids.dtype).at[rows].max(ids)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, STREAM), places)
        frames = jax.vmap(augment)(batch.inputs, keys)
        return self.objective(model, variables, batch._replace(inputs=frames), key)
