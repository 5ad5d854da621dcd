"""Learning curves from the rows of metrics.jsonl."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from capera_jax.pages.axes import Axis, Tick, whole_step

log = logging.getLogger(__name__)


def read_rows(workdir: Path) -> list[dict[str, Any]]:
    """The rows of metrics.jsonl, without damaged ones or a last one that a crash cut short."""
    path = workdir / "metrics.jsonl"
    *lines, _ = (path.read_bytes() if path.exists() else b"").split(b"\n")
    rows = [row for row in map(_row, lines) if row]
    if lost := len(lines) - len(rows):
        log.warning("%s has %d damaged line(s), which are passed over.", path, lost)
    return rows


def _row(line: bytes) -> dict[str, Any] | None:
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) and "step" in row else None


TITLES = {
    "loss": "Training loss",
    "localiser_loss": "Localiser's loss",
    "val_cider": "Validation CIDEr-D",
    "reward": "Self-critical reward",
}
MAX_POINTS = 300


class Curve(NamedTuple):
    title: str
    points: list[list[float]]  # From the left and from the bottom.
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    last: float
    scored: float  # The place of the step that the page is about.


def curves(history: Sequence[Mapping[str, Any]], step: int) -> list[Curve]:
    x = Axis(0, max([step, 1, *(row["step"] for row in history)]))
    x_ticks = x.ticks(whole_step)
    drawn = []
    for key, title in TITLES.items():
        logged = series(history, key)
        if not logged:
            continue
        groups = np.array_split(np.array(logged), min(len(logged), MAX_POINTS))
        steps, values = np.array([group.mean(0) for group in groups]).T
        y = Axis.around(values)
        points = np.stack([x.place(steps), y.place(values)], 1).tolist()
        _, last = logged[-1]
        drawn.append(Curve(title, points, x_ticks, y.ticks(), last, x.place(step)))
    return drawn


def series(history: Sequence[Mapping[str, Any]], key: str) -> list[tuple[int, float]]:
    # A self-critical step's loss is a surrogate around zero, not a cross-entropy.
    rows = (row for row in history if key != "loss" or "reward" not in row)
    return [
        (row["step"], row[key])
        for row in rows
        if row.get(key) is not None and math.isfinite(row[key])
    ]
