"""Reads the metrics.jsonl that a training run writes."""

import json
import logging
from pathlib import Path
from typing import Any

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
