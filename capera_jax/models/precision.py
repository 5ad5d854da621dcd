"""A product of bfloat16 operands with a float32 result, whose gradient stays in bfloat16."""

from functools import partial

import jax
import jax.numpy as jnp

from capera_jax.models.array_types import Array, Float


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def widening(subscripts: str, x: Float[Array, "..."], y: Float[Array, "..."]) -> Array:
    """`einsum` into float32.

    Autodiff would widen the operands to meet the float32 cotangent, so that two of a training
    step's three products would miss a GPU's bfloat16 rate.
    """
    return jnp.einsum(subscripts, x, y, preferred_element_type=jnp.float32)


def backward(subscripts: str, operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, ...]:
    narrow, pull = jax.vjp(partial(jnp.einsum, subscripts), *operands)
    return pull(cotangent.astype(narrow.dtype))


widening.defvjp(lambda subscripts, *x: (widening(subscripts, *x), x), backward)
