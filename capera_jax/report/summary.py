"""A split's scores and sample captions, as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from capera_jax.errors import printable
from capera_jax.metrics.scoring import format_scores


def summary(scores: Mapping[str, Any]) -> str:
    """The scores as a table, under all that is needed to read them rightly."""
    settings = scores["settings"]
    search = "consensus of {consensus}" if settings["consensus"] else "beam {beam_size}"
    lines = [("{data} {split}, step {step}, " + search).format(**settings)]
    if settings["encoder_weights"] == "random":
        lines.append("The backbone began with RANDOM weights, not pretrained ones.")
    return "\n".join([*lines, format_scores(scores)])


def format_samples(samples: Sequence[Mapping[str, str]]) -> str:
    shown = ({key: printable(text) for key, text in sample.items()} for sample in samples)
    return "\n".join("{id}\n  model: {caption}\n  truth: {reference}".format(**s) for s in shown)
