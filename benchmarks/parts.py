"""Runs a benchmark as named parts. Each prints a line of JSON, and a failure stops no other."""

import argparse
import json
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Result = dict[str, float]
TOLERANCE = 0.1  # Rounding gives a few hundredths. A wrong mask or layout gives about 1.


class PartFailed(Exception):
    """A failure that needs no traceback. `figures` holds what was measured before it."""

    def __init__(self, message: str, figures: Result | None = None) -> None:
        super().__init__(message)
        self.figures = figures or {}


class Report:
    """Keeps the lines of the parts that have ended. Several threads may add to it."""

    def __init__(self, show: Callable[[str], object] = lambda x: print(x, flush=True)) -> None:
        self.lines: dict[str, dict[str, Any]] = {}
        self._show, self._start, self._lock = show, time.monotonic(), threading.Lock()

    def run(self, name: str, part: Callable[[], Result]) -> None:
        """Runs a part, which fails if it raises or if a figure `*_error` reaches TOLERANCE."""
        try:
            figures = part()
        except PartFailed as failure:
            self.fail(name, failure)
        except Exception:
            traceback.print_exc()
            self.add(name, False, {})
        else:
            errors = [x for key, x in figures.items() if key.endswith("_error")]
            self.add(name, all(error < TOLERANCE for error in errors), figures)

    def fail(self, name: str, failure: PartFailed) -> None:
        """Prints why a part failed, and records what it had measured."""
        print(f"{name} failed. {failure}", file=sys.stderr)
        self.add(name, False, failure.figures)

    def add(self, name: str, ok: bool, figures: Mapping[str, Any]) -> None:
        """Records and prints the line of a part that has ended."""
        figures = {**figures, **self._ratio(name, figures)}
        rounded = {k: float(f"{x:.4g}") if isinstance(x, float) else x for k, x in figures.items()}
        elapsed = round(time.monotonic() - self._start)
        with self._lock:
            self.lines[name] = {"part": name, "ok": ok} | rounded | {"elapsed": elapsed}
            self._show(json.dumps(self.lines[name]))

    def _ratio(self, name: str, figures: Mapping[str, Any]) -> Result:
        """Returns our rate over the peer's, if this is the part X_peer and X has a rate."""
        ours = self.lines.get(name.removesuffix("_peer"), {}).get("examples_per_second")
        theirs = figures.get("peer_examples_per_second")
        return {"ratio": ours / theirs} if ours and theirs else {}

    def exit_if_any_failed(self) -> None:
        if failed := [name for name, line in self.lines.items() if not line["ok"]]:
            sys.exit(f"Failed: {', '.join(failed)}.")


def add_only_flag(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    names = list(names)
    parser.add_argument("--only", nargs="+", choices=names, metavar="PART", help=", ".join(names))
