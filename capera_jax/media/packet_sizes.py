"""Tells from the sizes of a video's packets whether a cut may lie between two key frames.

The first frame of a shot cannot be predicted from those before it, so its packet stands out. Where
the encoder's rate control hides that, the bit rate still steps or dips. The limits are ratios, so
they serve for any codec, resolution and quality.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from numpy.lib.stride_tricks import sliding_window_view

# This share of the key frame's size is added to both sides of a ratio. In a still scene, packets
# of a few bytes differ many times over.
OFFSET = 0.1
# The largest packet is compared with the one of this rank. Two cuts may each enlarge two packets.
USUAL_RANK, MAX_PEAK_RATIO = 5, 1.4
# Sizes are averaged over this many packets, which hold whole groups of B-frames.
WINDOW, MAX_STEP_RATIO = 8, 1.35
MIN_PACKETS = 8  # Fewer packets than this do not show what is usual.


def may_hold_cut(packet_sizes: Sequence[int], key_size: int) -> bool:
    """Returns False only if the packets between two key frames are those of one steady shot.

    Args:
        packet_sizes: The bytes in each packet between the key frames, in stored order.
        key_size: The bytes in the smaller key frame.
    """
    sizes, offset = np.asarray(packet_sizes), OFFSET * key_size
    if len(sizes) < MIN_PACKETS or _has_filler(sizes, min_size=offset):
        return True
    if key_size + offset <= MAX_PEAK_RATIO * (np.median(sizes) + offset):
        return True  # Not even a key frame would stand out here.
    return _has_peak(sizes + offset) or _has_step(sizes + offset)


def _has_filler(sizes: Int[np.ndarray, " packets"], min_size: float) -> bool:
    """Returns whether the encoder padded packets to one size, which then says nothing of them."""
    runs = sliding_window_view(sizes, 3)
    return bool(((np.ptp(runs, axis=1) <= 1) & (runs[:, 0] > min_size)).any())


def _has_peak(sizes: Float[np.ndarray, " packets"]) -> bool:
    # A short stretch has a lower rank, since three packets in four may be small B-frames.
    rank = min((len(sizes) + 1) // 4, USUAL_RANK)
    return bool(sizes.max() > MAX_PEAK_RATIO * np.sort(sizes)[-rank])


def _has_step(sizes: Float[np.ndarray, " packets"]) -> bool:
    window = WINDOW if len(sizes) >= 2 * WINDOW else WINDOW // 2
    rates = sliding_window_view(sizes, window).mean(axis=1)
    return bool(rates.max() > MAX_STEP_RATIO * rates.min())
