"""Has a video-language model name the subject of a close-up."""

from collections.abc import Sequence

import numpy as np

from capera_jax.inference.predictor import Context, Predictor
from capera_jax.models.language_model import Timing
from capera_jax.models.replies import Replies
from capera_jax.nn.variables import Variables
from capera_jax.text.movers import NAMES

# Asked what moves, or for the main object, the model finds a car on every roof.
QUESTION, OPENING = "What is in the middle of this picture? Answer in one word.", "It is a"
# In close-ups of real footage, no name of a thing that was absent had more than a tenth.
LEAST_PROBABILITY = 0.12


def name_movers(
    predictor: Predictor, variables: Variables, replies: Replies, close_ups: Sequence[Context]
) -> list[str | None]:
    """Returns one of `NAMES` for each close-up's tokens, or None if it shows none of them.

    The first token of the reply decides, so nothing is generated.
    """
    if not close_ups:
        return []
    prompts = [replies.prompt_for(Timing.even(1), QUESTION, OPENING)] * len(close_ups)
    owners = {replies.tokens(f" {word}")[0]: name for name in NAMES for word in NAMES[name]}
    logprobs = predictor.first_logprobs(variables, close_ups, prompts, list(owners))
    counts_for = np.equal.outer(list(owners.values()), list(NAMES))
    return [
        list(NAMES)[row.argmax()] if row.max() >= LEAST_PROBABILITY else None
        for row in np.exp(logprobs) @ counts_for
    ]
