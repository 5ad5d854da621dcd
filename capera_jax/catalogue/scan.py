"""Lists the footage that is on the disk now, to compare it with a catalogue. It never writes."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from capera_jax.catalogue.garbage import collector_paused
from capera_jax.catalogue.records import GEOTAGS_VERSION
from capera_jax.catalogue.stamps import NO_LOG, stamp_of
from capera_jax.errors import MediaError, first_few, printable, refuse_if
from capera_jax.media.geotags import logs_beside
from capera_jax.media.survey import find_footage
from capera_jax.media.video import Video

LOG_STAMP_PREFIX = f"v{GEOTAGS_VERSION} "  # It marks the logs that today's code has read.
log = logging.getLogger(__name__)


class FootageScan:
    """The videos and photos that lay under some paths when a run began."""

    @collector_paused()
    def __init__(self, paths: Sequence[Path], may_be_empty: bool = False) -> None:
        missing = [path for path in paths if not _exists(path)]
        refuse_if(missing, f"{first_few(missing)}: No such file or directory.")
        # A link to a file keeps its name, since the flight log lies beside that.
        self.roots = [p.resolve() if p.is_dir() else p.parent.resolve() / p.name for p in paths]
        self.folders = [root for root in self.roots if root.is_dir()]
        self._devices = self._folder_devices()
        self.found = find_footage(self.roots, sift_named=True)
        self.files = sorted(dict.fromkeys(self.found), key=lambda file: file.parts)
        if may_be_empty or not paths:
            return
        if not self.files and self.found.unreadable.keys() <= set(self.roots):
            raise self.found.nothing_found(f"There is no video or photo in {first_few(paths)}.")
        parents = {Path(*parts) for parts in {file.parts[:-1] for file in self.files}}
        holders = parents | self.found.unreadable.keys()
        holders |= {above for holder in holders for above in holder.parents}
        for folder in (folder for folder in self.folders if folder not in holders):
            log.warning("%s has no video or photo, so it is passed over.", printable(folder))

    def covers(self, path: Path) -> bool:
        """Returns whether a path lies under the scanned ones."""
        return any(map(path.is_relative_to, self.roots))

    def name_of(self, path: Path) -> Path:
        """Returns a path from the nearest scanned folder on, as those above may name people."""
        folder = next((parent for parent in path.parents if parent in self.folders), None)
        return path.relative_to(folder.parent) if folder else Path(path.name)

    def is_still_there(self) -> bool:
        """Returns whether no disk was unplugged and no file removed since the files were listed."""
        return self._devices == self._folder_devices() and not any(map(is_gone, self.files))

    def _folder_devices(self) -> list[int | None]:
        """Returns each folder's device, which changes when a card is unplugged from it."""
        return [folder.stat().st_dev if folder.is_dir() else None for folder in self.folders]


def _exists(path: Path) -> bool:
    """Unlike `Path.exists`, it raises the true error for a path that we may not look at."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def is_gone(path: Path) -> bool:
    """Returns whether there is no such file. One that we may not look at has not gone."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def decodes(path: Path) -> bool:
    """Returns whether a file can be decoded to its end."""
    try:
        with Video(path) as video:
            video.check(everywhere=True)
    except MediaError:
        return False
    return True


def stamps_of(path: Path, logs_listed: Collection[str] | None = None) -> tuple[str, str]:
    """Returns the stamps of a file and of its flight logs. Both are empty if the disk fails."""
    try:
        logs = ",".join(map(stamp_of, logs_beside(path, logs_listed)))
        return stamp_of(path), LOG_STAMP_PREFIX + (logs or NO_LOG)
    except OSError:
        return "", ""
