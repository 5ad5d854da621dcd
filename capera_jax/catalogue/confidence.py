"""Decides whether a hit probably shows what a query describes, or what a picture shows."""

import math

import numpy as np
from jaxtyping import Bool, Float

# A moment's best presence score must reach BASE in a catalogue of one. The best of n scores that
# match by chance grows as sqrt(2 ln n), and so must the bar. Both numbers were chosen on catalogues
# of 1 to 240 UCM photos and MSR-VTT val clips, and on half of the drone clips.
BASE, GROWTH = 1.7, 0.4
# Where most moments look like the picture, as on a card of one flight, that must not hide them all.
MOST_TYPICAL_COSINE = 0.8


def is_confident(scores: Float[np.ndarray, " *count"], moments: int) -> Bool[np.ndarray, " *count"]:
    """Returns whether each presence score stands out in a catalogue of this size."""
    return scores >= BASE + GROWTH * math.sqrt(2 * math.log(moments))


def picture_bar(cosines: Float[np.ndarray, " moments"]) -> float:
    """Returns the cosine that a frame needs with a picture: halfway from the typical one to 1.

    No fixed bar would do. Unrelated views from above are as alike as two drone shots of a fire.
    """
    return (1 + min(float(np.median(cosines)), MOST_TYPICAL_COSINE)) / 2
