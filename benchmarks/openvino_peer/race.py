"""The flags and the target that the races against OpenVINO share."""

import argparse
import sys

from benchmarks.openvino_peer.tuning import LEAST_COSINE

TARGET_RATIO = 1.0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def add_race_flags(parser: argparse.ArgumentParser, clips: int) -> None:
    parser.add_argument("--clips", type=_positive, default=clips, help="The most clips to take.")
    parser.add_argument("--rounds", type=_positive, default=3, help="How often each side is timed.")
    parser.add_argument("--dtype", help="Our config's dtype. By default the product chooses.")


def verdict(ratio: float, cosine: float, peer_cosine: float) -> dict[str, float]:
    """Returns the figures and whether they meet the target. A side below the bound voids a race."""
    is_met = ratio >= TARGET_RATIO and min(cosine, peer_cosine) >= LEAST_COSINE
    print(
        f"The target is {'met' if is_met else 'MISSED'}. The ratio is {ratio:.2f} and needs "
        f"{TARGET_RATIO}. Our cosine is {cosine:.5f}, the peer's is {peer_cosine:.5f}, and each "
        f"needs {LEAST_COSINE}.",
        file=sys.stderr,
    )
    return {"ratio": ratio, "cosine": cosine, "peer_cosine": peer_cosine, "target_met": is_met}
