"""Names a model's collections of variables, and the state that training carries."""

from typing import Any, NamedTuple

from capera_jax.nn.array_types import Array, Int

# Every model has "params". Some also have untrained "constants", and the two collections below.
Variables = dict[str, Any]
FROZEN = "frozen"  # This holds pretrained weights that are never trained.
PROMPT = "prompt"  # This holds the tokens that a video-language model is asked.


class TrainState(NamedTuple):
    """Holds everything that a training step changes."""

    step: Int[Array, ""]
    variables: Variables
    optimizer: Any  # This is Optax's state.


def checkpointed(variables: Variables) -> Variables:
    """Returns the collections that a checkpoint holds. The others are made again at each start."""
    return {name: tree for name, tree in variables.items() if name not in (FROZEN, PROMPT)}
