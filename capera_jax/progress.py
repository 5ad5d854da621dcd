"""Shows the progress of long work: as a bar on a terminal, and as plain lines in a log."""

import io
import logging
import sys
import time
from typing import Any

from tqdm import tqdm

LOG_SECONDS = 30.0  # A redirected log gets a line this often, so shorter work leaves none.
log = logging.getLogger(__name__)


def draws_bars() -> bool:
    """Returns whether stderr can redraw a line, as a terminal and a notebook's cell can."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
    return in_notebook or bool(sys.stderr and sys.stderr.isatty())


class ProgressBar(tqdm):
    """A tqdm that logs a line now and then, in place of its bar, if stderr is redirected."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self._logs, self._logged_at = not draws_bars(), time.monotonic()
        if self._logs:
            # With miniters=1, tqdm looks at the clock after every item, however the speed changes.
            options |= {"file": io.StringIO(), "miniters": 1, "mininterval": 0, "delay": 0}
        super().__init__(*args, **options)

    def refresh(self, *args: Any, **options: Any) -> Any:
        """Draws the bar again, or logs a line if one is due."""
        if not self._logs:
            return super().refresh(*args, **options)
        if not self.disable and self.n and time.monotonic() - self._logged_at >= LOG_SECONDS:
            self._logged_at = time.monotonic()
            log.info("%s", self._as_line())
        return None

    def _as_line(self) -> str:
        """Returns a line such as "training: 120 of 500, about 01:35 left, loss=1.250"."""
        count = (lambda n: self.format_sizeof(n, self.unit)) if self.unit_scale else "{:,}".format
        parts = [f"{count(self.n)} of {count(self.total)}" if self.total else count(self.n)]
        if self.total and (done := self.n - self.initial) > 0:
            left = self.format_dict["elapsed"] * max(self.total - self.n, 0) / done
            parts.append(f"about {self.format_interval(left)} left")
        return f"{self.desc}: {', '.join(filter(None, [*parts, self.postfix]))}"
