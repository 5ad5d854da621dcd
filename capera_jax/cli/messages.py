"""Shows the package's log on stderr, and hides libraries' false alarms and repeated errors."""

import logging
import os
import sys
import warnings
from importlib import metadata

from tqdm import tqdm

from capera_jax.errors import printable, tells_of_full_disk

_ABANDONED = ("Event loop is closed", "exception was never retrieved", "TensorStore details")


class AboveProgressBars(logging.Handler):
    """Writes log records above any progress bars, and each warning only once."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        """Writes one record, with escapes for what a terminal would obey."""
        message = "\n".join(map(printable, record.getMessage().split("\n")))
        if record.levelno == logging.WARNING:
            if message in self._warned:
                return
            self._warned.add(message)
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + message, file=sys.stderr)


def show_log() -> None:
    """Sends the package's log to stderr, from the INFO level up."""
    log = logging.getLogger("capera_jax")
    log.handlers, log.propagate = [AboveProgressBars()], False
    log.setLevel(logging.INFO)


def quieten_xla() -> None:
    """Turns XLA's own log off in JAX 0.10. It has no effect once JAX has been imported.

    On some processors, that release warns of illegal instructions whenever it loads a program from
    the compilation cache, though nothing is wrong (jax-ml/jax#38445). Real failures still raise.
    """
    if metadata.version("jaxlib").startswith("0.10."):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def quieten_orbax() -> None:
    """Hides the tracebacks that Orbax's threads print when a save or a restore has failed."""

    def adds_something(record: logging.LogRecord) -> bool:
        return not _echoes_a_failure(logging.Formatter().format(record))

    def show(ignored: "sys.UnraisableHookArgs") -> None:
        if not _echoes_a_failure(str(ignored.exc_value)):
            sys.__unraisablehook__(ignored)

    for library in ("absl", "asyncio"):
        logging.getLogger(library).addFilter(adds_something)
    sys.unraisablehook = show
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")


def _echoes_a_failure(text: str) -> bool:
    return tells_of_full_disk(text) or any(words in text for words in _ABANDONED)
