"""Reports how much of the footage is indexed, and how long the rest will take."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import av
from tqdm import tqdm

from capera_jax.errors import printable
from capera_jax.media.containers import UnreadableMedia, open_video
from capera_jax.media.file_kinds import Kind, has_kind
from capera_jax.pages.rendering import clock
from capera_jax.parallel.threads import cores, read_ahead
from capera_jax.progress import draws_bars

EACH_FILE = 5.0  # Opening a file, or reading a photo, is as much work as so many seconds of video.
log = logging.getLogger(__name__)


class Progress(contextlib.AbstractContextManager):
    """Shows a progress bar on a terminal, and otherwise logs a line for each file."""

    def __init__(self, paths: Sequence[Path], seconds_loading: Callable[[], float]) -> None:
        """`seconds_loading` gives the time spent on loading models, which the estimate omits."""
        self._seconds_loading = seconds_loading
        lengths = read_ahead(_stated_length, paths, cores())
        self.lengths = dict(zip(paths, lengths, strict=True))
        self._reached: dict[Path, float] = {}  # It has the files that are being analysed.
        self._footage, self._footage_done = sum(self.lengths.values()), 0.0
        self._done: set[Path] = set()
        self._work, self._work_done = self._footage + EACH_FILE * len(paths), 0.0
        self._began = time.monotonic()
        shown = paths and draws_bars()
        self._bar = tqdm(
            total=self._work, bar_format="{bar:20} {desc}", leave=False, disable=not shown
        )
        self._show()

    def __exit__(self, *exception: object) -> None:
        self._bar.close()

    def reached(self, path: Path, seconds: float) -> None:
        """Notes that a video has been analysed up to this time."""
        if not self.is_done(path):  # A worker's report may come after its results.
            self._reached[path] = min(seconds, self.lengths[path])
            self._show()

    def is_done(self, path: Path) -> bool:
        """Returns whether a file has finished."""
        return path in self._done

    def finished(self, path: Path, analysed: bool) -> None:
        """Notes that a file is done. One that was not analysed does not count towards the speed."""
        work = self.lengths[path] + EACH_FILE
        self._reached.pop(path, None)
        self._footage_done += self.lengths[path]
        self._done.add(path)
        if analysed:
            self._work_done += work
        else:
            self._work -= work
        text = self._show()
        if analysed and self._bar.disable:
            log.info("%s: %s", printable(path.name), text)

    def _show(self) -> str:
        under_way = sum(self._reached.values())
        footage, done = self._footage_done + under_way, self._work_done + under_way
        text = f"{len(self._done):,} of {len(self.lengths):,} files"
        if self._footage:
            text += f", {clock(round(footage))} of {clock(round(self._footage))} of footage"
        if done:
            spent = time.monotonic() - self._began - self._seconds_loading()
            left = spent * max(self._work - done, 0) / done
            text += f", about {clock(round(left))} left"
        self._bar.n, self._bar.total = min(done, self._work), max(self._work, 1)
        self._bar.set_description_str(text)
        return text


def _stated_length(path: Path) -> float:
    """Returns the duration in a video's header, which is good enough for an estimate."""
    if not has_kind(path, Kind.PHOTO) and path.is_file():
        with contextlib.suppress(UnreadableMedia, OSError), path.open("rb") as file:
            container, _ = open_video(file)
            with container:
                return max(container.duration or 0, 0) / av.time_base
    return 0.0
