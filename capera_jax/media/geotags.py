"""Reads where and when a file was filmed, from the best of its logs, telemetry and tags."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

import av

from capera_jax.errors import MediaError, printable
from capera_jax.media.containers import UnreadableMedia
from capera_jax.media.file_kinds import Kind, has_kind
from capera_jax.media.photo_tags import read_tags
from capera_jax.media.telemetry import cues, data_streams, flight_logs, log_alignment, video_tags
from capera_jax.media.telemetry.checks import DoubtfulTrack
from capera_jax.media.telemetry.cues import Cue
from capera_jax.media.telemetry.photo_geotags import PhotoGeotags
from capera_jax.media.telemetry.streams import MAX_SECONDS, SideStreams
from capera_jax.media.tracks import AGREEMENT_METRES, Fix, Track, agree, fix_of_span
from capera_jax.media.video import Video
from capera_jax.storage.documents import decode_text

MAX_LOG_BYTES = 500_000_000  # An hour at 120 frames a second has half as many.
TAG_ERROR_METRES = 10_000.0  # A log that begins further from a video's own tag is suspect.
LOG_SUFFIXES = (".srt", ".ass")
log = logging.getLogger(__name__)


@dataclass
class FileGeotags:
    """The GPS track and the date of one video or photo, as far as they are known."""

    track: Track = ()  # A photo's track has one fix.
    filmed: datetime | None = None  # It has a zone only if that is known.
    source: str = ""  # It names the file that the track was read from.
    is_final: bool = True  # It is False after a read error, which may be temporary.
    is_aligned: bool = True  # If not, the track has only approximate places, and is no route.
    outlasts_video: bool = False  # Whether the log goes on after the video's length.
    is_tag: bool = False  # Whether the track only repeats the one place in a video's tags.
    is_data_stream: bool = False  # If so, the track cannot be another flight's.
    may_be_export_date: bool = False  # Whether the date is only the container's creation time.
    _warned: bool = field(default=False, compare=False)

    def fix(self, start: float, end: float) -> Fix | None:
        """Returns the fix at the middle of a span. The first gap in the track gives a warning."""
        found = fix_of_span(self.track, start, end)
        if self.track and self.is_aligned and not found and not self._warned:
            log.warning("%s has no fix for some of the footage, which gets no place.", self.source)
            self._warned = True
        return found


_Source = tuple[str, Callable[[], FileGeotags | None]]  # It has a name for messages, and a reader.


def logs_beside(video: Path, listed: Collection[str] | None = None) -> list[Path]:
    """Returns the SRT and ASS files that have the video's name. A photo has none.

    If a listing of the folder has shown which suffixes there are, only those are looked for.
    """
    suffixes = [suffix for suffix in LOG_SUFFIXES if listed is None or suffix in listed]
    if not suffixes or has_kind(video, Kind.PHOTO):
        return []
    spellings = ((suffix.upper(), suffix, suffix.title()) for suffix in suffixes)
    found = (next(filter(Path.is_file, map(video.with_suffix, one)), None) for one in spellings)
    return list(filter(None, found))


def read_geotags(path: Path) -> FileGeotags:
    """Returns what is known of a file's track and date. A bad log or tag gives one warning."""
    try:
        if not path.is_file():
            return FileGeotags()
        logs = logs_beside(path)
        with path.open("rb") as file:
            if not logs and (tags := read_tags(file)):  # Motion JPEG begins as a photo does.
                return _of_photo(PhotoGeotags(tags), printable(path))
            with SideStreams(file) as streams:
                return _VideoGeotags(path, file, streams, logs).best()
    except UnreadableMedia:  # Whoever reads the frames reports these errors.
        return FileGeotags()
    except (MediaError, OSError):
        return FileGeotags(is_final=False)


def _of_photo(photo: PhotoGeotags, name: str) -> FileGeotags:
    try:
        if fix := photo.fix():
            return FileGeotags([fix], photo.filmed(), name)
    except UnreadableMedia as error:
        log.warning("%s %s, so it gets no place.", name, error)
    return FileGeotags(filmed=photo.filmed())


class _VideoGeotags:
    """Tries a video's sources in turn, and gathers their clocks."""

    def __init__(self, path: Path, file: BinaryIO, streams: SideStreams, logs: list[Path]) -> None:
        self._path, self._file, self._streams, self._logs = path, file, streams, logs
        self._clocks = video_tags.clocks(streams.tags, path.stem, streams.duration)
        self._problems: list[str] = []
        self._is_final = self._trusts_tag = True

    def best(self) -> FileGeotags:
        """Returns the first sound track, or else the tagged place, with the time of filming."""
        found = self._best_track() or self._tagged_place()
        filmed = self._clocks.filmed()
        is_creation = filmed is not None and filmed is self._clocks.created and not filmed.tzinfo
        return replace(found, filmed=filmed, may_be_export_date=is_creation)

    def _best_track(self) -> FileGeotags | None:
        """Returns a log's track, which has more fixes, unless the video's data stream is better."""
        own_clocks = self._clocks
        logged = self._first_track(self._log_sources())
        log_clocks, self._clocks = self._clocks, own_clocks
        own = self._first_track(self._stream_sources())
        if logged and logged.is_aligned and own and not agree(logged.track, own.track):
            # Cameras reuse names, so a video is easily copied to lie beside another flight's log.
            log.warning("%s contradicts the video's own telemetry, which is used.", logged.source)
            return own
        if own and not (logged and logged.is_aligned):  # It was trimmed with the video.
            return own
        self._clocks = log_clocks._replace(gps=self._clocks.gps)
        if logged:
            self._warn_of_doubts(logged)
        return logged

    def _log_sources(self) -> Iterator[_Source]:
        for path in self._logs:
            yield printable(path), partial(self._from_log_file, path)
        yield f"The log in {printable(self._path)}", self._from_subtitles

    def _stream_sources(self) -> Iterator[_Source]:
        readers = [*data_streams.readers(self._streams), *data_streams.trailers(self._file)]
        for kind, read in readers:
            yield f"The {kind} in {printable(self._path)}", partial(self._from_data_stream, read)

    def _first_track(self, sources: Iterable[_Source]) -> FileGeotags | None:
        """Returns the first track that fits the video's time, or else the first of any."""
        unaligned = None
        for source, read in sources:
            with self._noting_problems(source):
                if found := read():
                    if found.is_aligned:
                        return replace(found, source=source)
                    unaligned = unaligned or replace(found, source=source)
        return unaligned

    def _warn_of_doubts(self, logged: FileGeotags) -> None:
        if not logged.is_aligned:
            log.warning(
                "%s outlasts its video, and the clocks do not show which part was cut. So the "
                "video gets no track, and a place only where the drone stayed within %.0f m.",
                logged.source,
                AGREEMENT_METRES,
            )
        with contextlib.suppress(UnreadableMedia):  # A tag may be stale, so it overrules no log.
            tag = video_tags.place(self._streams.tags)
            if tag and not agree([tag], logged.track, TAG_ERROR_METRES):
                log.warning(
                    "%s begins far from the video's location tag. Check that it is this flight's.",
                    logged.source,
                )

    def _tagged_place(self) -> FileGeotags:
        found, source = FileGeotags(), f"The location tag in {printable(self._path)}"
        with self._noting_problems(source):
            if self._trusts_tag and (fix := video_tags.place(self._streams.tags)):
                fixes = video_tags.held(fix, self._streams.tags, self._duration)
                found = FileGeotags(fixes, source=source, is_aligned=False, is_tag=True)
        if self._problems:
            outcome = "only the place in its tags" if found.track else "no place"
            log.warning("%s, so the video gets %s.", self._problems[0], outcome)
        return replace(found, is_final=self._is_final)

    @contextlib.contextmanager
    def _noting_problems(self, source: str) -> Iterator[None]:
        try:
            yield
        except UnreadableMedia as error:
            self._problems.append(f"{source} {error}")
            self._trusts_tag &= not isinstance(error, DoubtfulTrack)
        except OSError as error:
            self._problems.append(f"{source} cannot be read ({error.strerror})")
            self._is_final = False
        except av.FFmpegError:
            self._problems.append(f"{source} is damaged")

    @cached_property
    def _duration(self) -> float:
        if self._streams.duration:
            return self._streams.duration
        with Video(self._path) as video:  # The headers of other formats cannot be trusted.
            return min(video.duration, MAX_SECONDS)

    def _from_log_file(self, path: Path) -> FileGeotags | None:
        if path.stat().st_size > MAX_LOG_BYTES:
            raise UnreadableMedia(f"is over the limit of {MAX_LOG_BYTES // 10**6} MB")
        entries = cues.parse_cues(decode_text(path.read_bytes()))
        return self._from_log(entries, path) if not entries or flight_logs.is_log(entries) else None

    def _from_subtitles(self) -> FileGeotags | None:
        entries = next(filter(flight_logs.is_log, self._streams.subtitle_tracks()), None)
        return self._from_log(entries, None) if entries else None

    def _from_log(self, entries: list[Cue], beside: Path | None) -> FileGeotags:
        """Returns the part of a log that the video shows. The log's file may be `beside` it."""
        log_start = cues.start_time(entries)
        self._note_clock(log_start)
        track = flight_logs.parse_track(entries)
        surplus = entries[-1].time - self._duration
        offset: float | None = 0.0
        if beside and surplus > log_alignment.MAX_SURPLUS_SECONDS:
            offset = self._offset_by_clocks(log_start, entries, beside, surplus)
        if offset is None:
            agreed = log_alignment.agreed_by_all_offsets(track, surplus, self._duration)
            return FileGeotags(agreed, is_aligned=False, outlasts_video=True)
        self._note_clock(log_start and log_start + timedelta(seconds=offset))
        own_track = log_alignment.trim_track(track, offset, self._duration)
        return FileGeotags(own_track, outlasts_video=surplus > 0)

    def _offset_by_clocks(
        self, first: datetime | None, entries: list[Cue], log_file: Path, surplus: float
    ) -> float | None:
        last = cues.first_clock(reversed(entries))
        if not (first and last and self._clocks.created):
            return None
        log_saved, video_saved = _modified_time(log_file), _modified_time(self._path)
        return log_alignment.offset_by_clocks(
            (first, last), log_saved, self._clocks.created, video_saved, surplus
        )

    def _from_data_stream(self, read: data_streams.Reader) -> FileGeotags:
        track, start = read()
        if not (own_track := log_alignment.trim_track(track, 0, self._duration)):
            raise DoubtfulTrack("has no GPS fix")
        self._note_clock(start)
        return FileGeotags(own_track, is_data_stream=True)

    def _note_clock(self, start: datetime | None) -> None:
        """Takes a source's clock, but a tag that states its zone goes before a log's local time."""
        if start and start.tzinfo:
            self._clocks = self._clocks._replace(gps=start)
        elif start and not (self._clocks.camera and self._clocks.camera.tzinfo):
            self._clocks = self._clocks._replace(camera=start)


def _modified_time(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)
