"""The annotations with which a config field says how it may be used.

A field declares them in its type, as in `window: Annotated[float, Policy.CAPTION_ONLY]`. The policy
of a group applies to all of its fields. A field that declares none is a fixed part of the model.
"""

from enum import Flag, auto
from typing import NamedTuple


class Policy(Flag):
    """When a field may change, which commands read it, and whether its value is private."""

    RESUMABLE = auto()  # A resumed run may change it.
    OVERRIDABLE = auto()  # It may be overridden when a trained model is opened.
    ADJUSTABLE = RESUMABLE | OVERRIDABLE
    NEUTRAL = auto()  # It says where or how fast the work is done, and never changes a result.

    TRAINING_ONLY = auto()  # Only training reads it.
    DATA_SET_ONLY = auto()  # Only commands that open a data set read it.
    CAPTION_ONLY = auto()  # Only the captioning of loose files reads it.
    NO_EFFECT_ON_A_RUN = NEUTRAL | CAPTION_ONLY

    PATH = auto()  # Its value is a path, so it is never published.
    HUB_ID_OR_PATH = auto()  # Its value is published only if it is a hub id or a keyword.
    PUBLIC = auto()  # The model needs its value, so it is published even if it looks like a path.


class Limit(NamedTuple):
    """An upper bound far above real use, which catches a typo before it exhausts the memory.

    Unlike pydantic's `le`, it does not stop a model that was stored with more from opening.
    """

    most: int
