"""What is on the disk now, for comparing with a catalogue. Nothing here writes."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from capera_jax import files
from capera_jax.catalogue.records import File
from capera_jax.errors import MediaError, printable, refuse_if, some
from capera_jax.media.finding import RAW_SUFFIXES, find_media
from capera_jax.media.video import Video
from capera_jax.media.whereabouts import log_beside

# What cameras save beside their footage, and a shell's `*` names with it: logs, proxies, previews.
COMPANIONS = RAW_SUFFIXES | {".srt", ".lrf", ".lrv", ".thm", ".scr", ".xmp"}
log = logging.getLogger(__name__)


class Card:
    """The footage under some paths."""

    def __init__(self, paths: Sequence[Path]) -> None:
        missing = [path for path in paths if not path.exists()]
        refuse_if(missing, f"{some(missing)}: No such file or directory.")
        # A link to a file keeps its name, since the flight log lies beside that.
        roots = [p.resolve() if p.is_dir() else p.parent.resolve() / p.name for p in paths]
        under = {root: find_media([root]) for root in roots}
        found = {file for listed in under.values() for file in listed}
        self.files = sorted(file for file in found if file.suffix.lower() not in COMPANIONS)
        refuse_if(paths and not self.files, f"There is no video or photo in {some(paths)}.")
        self.folders = [root for root in under if root.is_dir()]
        # Where a card was mounted there is an empty folder, whose files have not been deleted.
        self._filled = {folder for folder in self.folders if under[folder]}
        for folder in sorted(set(self.folders) - self._filled):
            log.warning("%s has no video or photo, so it is passed over.", printable(folder))

    def covers(self, path: Path) -> bool:
        """Whether it is under one of the folders. If not, its card may just not be plugged in."""
        return not self._filled.isdisjoint(path.parents)

    def seems_another(self, known: Iterable[File]) -> bool:
        """Whether most of what was here is nowhere now, as when cards share a mount point."""
        stamps = {_stamp(path) for path in self.files if path.is_file()}
        survivors = [file.stamp in stamps for file in known if self.covers(file.path)]
        return 2 * sum(survivors) < len(survivors) - 1


def is_gone(path: Path) -> bool:
    """A file that we may not look at is not."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def decodes(path: Path) -> bool:
    """To its end."""
    try:
        with Video(path) as video:
            video.check(everywhere=True)
    except MediaError:
        return False
    return True


def identify(path: Path, before: File | None) -> File:
    stamp = _stamp(path)
    if not path.is_file():  # Reading a pipe would wait for ever.
        raise OSError("not an ordinary file")
    digest = before.digest if before and before.stamp == stamp else files.file_digest(path)
    return File(path, stamp, _log_stamp(path), digest)


def still_has(file: File) -> bool:
    """Whether it and its log look unchanged, without opening them."""
    try:
        return (_stamp(file.path), _log_stamp(file.path)) == (file.stamp, file.log_stamp)
    except OSError:
        return False


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _log_stamp(path: Path) -> str:
    return _stamp(beside) if (beside := log_beside(path)) else ""
