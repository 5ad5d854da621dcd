"""What a command says on stderr: our log, and of the libraries' only what adds to it."""

import logging
import sys
import warnings

from tqdm import tqdm

from capera_jax.errors import printable, tells_of_full_disk

_ABANDONED = ("Event loop is closed", "exception was never retrieved", "TensorStore details")


class AboveProgressBars(logging.Handler):
    """Gives each warning once, however often a run scores or reads the same thing."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = "\n".join(map(printable, record.getMessage().split("\n")))
        if record.levelno == logging.WARNING:
            if message in self._warned:
                return
            self._warned.add(message)
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + message, file=sys.stderr)


def show_log() -> None:
    log = logging.getLogger("capera_jax")
    log.handlers, log.propagate = [AboveProgressBars()], False
    log.setLevel(logging.INFO)


def quieten_orbax() -> None:
    """When a save or a restore fails, each of its threads and tasks prints a traceback too."""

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
