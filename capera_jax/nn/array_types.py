"""jaxtyping's shape annotations, without jaxtyping at run time.

What runs on a device takes them from here, so that it needs only JAX, Flax and Optax.
"""

from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Shaped, UInt8, UInt32
else:
    from jax import Array

    PRNGKeyArray = Array
    Bool = Float = Int = PyTree = Shaped = UInt8 = UInt32 = Annotated

Variables = dict[str, Any]  # "params", and for some models the untrained "constants" and FROZEN.
FROZEN = "frozen"  # Other people's weights, which a checkpoint leaves out.


class TrainState(NamedTuple):
    """All that a training step changes, and a checkpoint saves."""

    step: Int[Array, ""]
    variables: Variables
    optimizer: Any  # Optax's state.


def without_frozen(variables: Variables) -> Variables:
    return {name: tree for name, tree in variables.items() if name != FROZEN}


__all__ = ["Array", "Bool", "Float", "Int", "PRNGKeyArray", "PyTree", "Shaped", "UInt8", "UInt32"]
