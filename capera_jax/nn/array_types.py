"""Provides jaxtyping's shape annotations without needing jaxtyping at run time.

Code that runs on a device imports them from here, so that it needs only JAX, Flax and Optax.
"""

from typing import TYPE_CHECKING, Annotated

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Shaped, UInt8, UInt32
else:
    from jax import Array

    PRNGKeyArray = Array
    Bool = Float = Int = PyTree = Shaped = UInt8 = UInt32 = Annotated

__all__ = ["Array", "Bool", "Float", "Int", "PRNGKeyArray", "PyTree", "Shaped", "UInt8", "UInt32"]
