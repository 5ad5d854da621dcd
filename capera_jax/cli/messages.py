"""What a command says on stderr: our log, and of the libraries' only what adds to it."""

import logging
import sys

from tqdm import tqdm

from capera_jax.errors import printable, tells_of_full_disk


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


def quieten_failed_saves() -> None:
    """On a full disk each of Orbax's threads prints a traceback, and then the save itself fails."""

    def adds_something(record: logging.LogRecord) -> bool:
        return not tells_of_full_disk(logging.Formatter().format(record))

    def show(ignored: "sys.UnraisableHookArgs") -> None:
        if str(ignored.exc_value) != "Event loop is closed":  # Of writes that nobody now awaits.
            sys.__unraisablehook__(ignored)

    for library in ("absl", "asyncio"):
        logging.getLogger(library).addFilter(adds_something)
    sys.unraisablehook = show
