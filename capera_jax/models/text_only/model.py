"""The encoder of a captioner that is trained on captions alone (after Li et al. 2023, DeCap)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from capera_jax.models.clips import Centre
from capera_jax.models.decoder import Contexts
from capera_jax.nn.array_types import Array, Float, PRNGKeyArray


def unit(x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """Scales each vector to a length of 1."""
    return x * jax.lax.rsqrt((x * x).sum(axis=-1, keepdims=True) + 1e-12)


class TextOnlyEncoder(nn.Module):
    """Replaces a clip's embedding with a mix of captions', since the two kinds lie apart."""

    captions: int
    temperature: float

    @nn.compact
    def __call__(
        self,
        inputs: Float[Array, "clips frames width"],
        carry: None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Contexts, None]:
        """Takes sentences' embeddings in training, when there is a key, and otherwise frames'."""
        shape = (self.captions, inputs.shape[-1])
        known = self.variable("constants", "captions", jnp.zeros, shape).value
        x = unit(unit(inputs).mean(axis=1))
        if key is None:
            # Dividing by the temperature magnifies any rounding of the cosines.
            cosines = jnp.matmul(x, known.T, precision="highest")
            x = unit(jax.nn.softmax(cosines / self.temperature) @ known)
        return Centre(name="centre")(x)[:, None], carry
