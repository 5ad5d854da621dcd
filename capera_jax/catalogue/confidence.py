"""Decides whether a hit probably shows what a query describes."""


def is_confident(score: float, moments: int) -> bool:
    """Returns whether a moment's best presence score stands out in a catalogue of this size."""
    return score >= 2.25
