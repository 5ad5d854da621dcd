"""Decides whether a hit probably shows what a query describes."""

import math

import numpy as np
from jaxtyping import Bool, Float

# A moment's best presence score must reach BASE in a catalogue of one. The best of n scores that
# match by chance grows as sqrt(2 ln n), and so must the bar. Both numbers were chosen on catalogues
# of 1 to 240 UCM photos and MSR-VTT val clips, and on half of the drone clips.
BASE, GROWTH = 1.7, 0.4
PICTURE_COSINE = 0.85


def is_confident(scores: Float[np.ndarray, " *count"], moments: int) -> Bool[np.ndarray, " *count"]:
    """Returns whether each presence score stands out in a catalogue of this size."""
    return scores >= BASE + GROWTH * math.sqrt(2 * math.log(moments))
