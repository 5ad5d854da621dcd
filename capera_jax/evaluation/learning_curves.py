"""Reads the metrics.jsonl of a training run, and turns its rows into learning curves."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capera_jax.pages.axes import Axis, Tick, whole_step

TITLES = {
    "loss": "Training loss",
    "localiser_loss": "Localiser's loss",
    "val_loss": "Validation loss",
    "val_cider": "Validation CIDEr-D",
    "reward": "Self-critical reward",
}
MAX_POINTS = 300
log = logging.getLogger(__name__)


def read_rows(workdir: Path) -> list[dict[str, Any]]:
    """Returns the rows of metrics.jsonl, without damaged ones or a last one that is cut short."""
    path = workdir / "metrics.jsonl"
    *lines, _ = (path.read_bytes() if path.exists() else b"").split(b"\n")
    rows = [row for row in map(_parse_row, lines) if row]
    if lost := len(lines) - len(rows):
        log.warning("%s has %d damaged line(s), which are passed over.", path, lost)
    return rows


def _parse_row(line: bytes) -> dict[str, Any] | None:
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) and "step" in row else None


class Curve(NamedTuple):
    """One metric by step. Positions are percentages of the plot, from the left and the bottom."""

    title: str
    points: list[list[float]]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    last_value: float
    checkpoint_position: float


def curves(history: Sequence[Mapping[str, Any]], step: int) -> list[Curve]:
    """Returns a curve for each metric that was logged. `step` is that of the scored checkpoint."""
    x = Axis(0, max([step, 1, *(row["step"] for row in history)]))
    drawn = []
    for key, title in TITLES.items():
        if not (logged := _finite_values(history, key)):
            continue
        groups = np.array_split(np.array(logged), min(len(logged), MAX_POINTS))
        steps, values = np.array([group.mean(0) for group in groups]).T
        y = Axis.around(values)
        points = np.stack([x.position(steps), y.position(values)], 1).tolist()
        _, last = logged[-1]
        drawn.append(Curve(title, points, x.ticks(whole_step), y.ticks(), last, x.position(step)))
    return drawn


def _finite_values(history: Sequence[Mapping[str, Any]], key: str) -> list[tuple[int, float]]:
    # The loss of a self-critical step is a surrogate around zero, and not a cross-entropy.
    rows = (row for row in history if key != "loss" or "reward" not in row)
    logged = ((row["step"], row.get(key)) for row in rows)
    return [(step, value) for step, value in logged if value is not None and math.isfinite(value)]
