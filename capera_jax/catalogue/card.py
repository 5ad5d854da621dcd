"""What is on the disk now, for comparing with a catalogue. Nothing here writes."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from capera_jax.errors import printable, refuse_if, some
from capera_jax.media.finding import find_media
from capera_jax.media.whereabouts import log_beside

log = logging.getLogger(__name__)


class Card:
    """The footage under some paths."""

    def __init__(self, paths: Sequence[Path]) -> None:
        missing = [path for path in paths if not path.exists()]
        refuse_if(missing, f"{some(missing)}: No such file or directory.")
        # A link to a file keeps its name, since the flight log lies beside that.
        roots = [p.resolve() if p.is_dir() else p.parent.resolve() / p.name for p in paths]
        under = {root: find_media([root]) for root in roots}
        self.files = sorted({file for found in under.values() for file in found})
        refuse_if(paths and not self.files, f"There is no video or photo in {some(paths)}.")
        self.folders = [root for root in under if root.is_dir()]
        # Where a card was mounted there is an empty folder, whose files have not been deleted.
        self._filled = {folder for folder in self.folders if under[folder]}
        for folder in sorted(set(self.folders) - self._filled):
            log.warning("%s has no video or photo, so it is passed over.", printable(folder))

    def deleted(self, known: Iterable[Path]) -> list[Path]:
        """Those that were under its folders. Others may be on a card that is not plugged in."""
        return [path for path in known if self._filled.intersection(path.parents) and is_gone(path)]


def is_gone(path: Path) -> bool:
    """A file that we may not look at is not."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def log_stamp(path: Path) -> str:
    return stamp(beside) if (beside := log_beside(path)) else ""
