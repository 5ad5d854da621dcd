"""Decides whether a hit probably shows what a query describes."""

import math

# A moment's best presence score must reach BASE in a catalogue of one. The best of n scores that
# match by chance grows as sqrt(2 ln n), and so must the bar. Both numbers were chosen on catalogues
# of 1 to 240 UCM photos and MSR-VTT val clips, and on half of the drone clips.
BASE, GROWTH = 1.7, 0.4


def is_confident(score: float, moments: int) -> bool:
    """Returns whether a moment's best presence score stands out in a catalogue of this size."""
    return score >= BASE + GROWTH * math.sqrt(2 * math.log(moments))
