"""A split's scores and sample captions, as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from capera_jax.errors import printable
from capera_jax.metrics.dense import EVENT_METRICS
from capera_jax.metrics.overlap import METRICS

COUNTS = ("count", "events")


def summary(scores: Mapping[str, Any]) -> str:
    """The scores as a table, under all that is needed to read them rightly."""
    settings = scores["settings"]
    search = "consensus of {consensus}" if settings["consensus"] else "beam {beam_size}"
    lines = [("{data} {split}, step {step}, " + search).format(**settings)]
    if settings["encoder_weights"] == "random":
        lines.append("The backbone began with RANDOM weights, not pretrained ones.")
    return "\n".join([*lines, format_scores(scores)])


def format_scores(scores: Mapping[str, Any]) -> str:
    """A row for each protocol and its baseline, and a second table for those that judge spans."""
    protocol = scores.get("protocol", "corpus" if "distinct" in scores else "activitynet")
    blind = scores.get("blind") or {}
    rows = [
        (f"{protocol} protocol", scores),
        ("  blind baseline", blind),
        ("activitynet protocol", scores.get("activitynet")),
        ("  blind baseline", blind.get("activitynet")),
        ("the same, found events", scores.get("dense")),
        ("  blind, equal windows", blind.get("dense")),
    ]
    shown = [(label, row) for label, row in rows if row]
    lines = _table(shown, METRICS | {"count": "Count"})
    if timed := [(label, row) for label, row in shown if "f1" in row]:
        lines += ["", *_table(timed, EVENT_METRICS | {"events": "Events"})]
    if "cider_interval" in scores:
        low, high = scores["cider_interval"]
        lines.append(f"CIDEr-D, 95% interval: {low:.2f} to {high:.2f}")
    if "distinct" in scores:
        lines.append(f"Distinct captions: {scores['distinct']:.1%}")
    if scores.get("left_out"):
        lines.append(f"Videos left out: {scores['left_out']:,}")
    if blind:
        lines.append(f'Blind baseline, for every video: "{blind["caption"]}"')
    return "\n".join(lines)


def _table(rows: Sequence[tuple[str, Mapping[str, Any]]], columns: Mapping[str, str]) -> list[str]:
    def cell(key: str, value: float | None) -> str:
        return "-" if value is None else format(value, "," if key in COUNTS else ".2f")

    table = [("", list(columns.values()))]
    table += [(label, [cell(key, row.get(key)) for key in columns]) for label, row in rows]
    width = max(len(label) for label, _ in table)
    wide = max(len(text) for _, cells in table for text in cells) + 2
    return [label.ljust(width) + "".join(c.rjust(wide) for c in cells) for label, cells in table]


def format_samples(samples: Sequence[Mapping[str, str]]) -> str:
    shown = ({key: printable(text) for key, text in sample.items()} for sample in samples)
    return "\n".join("{id}\n  model: {caption}\n  truth: {reference}".format(**s) for s in shown)
