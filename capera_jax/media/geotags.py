"""Reads where and when a file was filmed, from its flight log, its subtitle track or its tags."""

import contextlib
import logging
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Discard
from PIL import ExifTags, Image

from capera_jax.errors import MediaError, printable
from capera_jax.media import flight_logs, log_alignment, photos
from capera_jax.media.containers import UnreadableMedia, open_video
from capera_jax.media.finding import PHOTO_SUFFIXES, VIDEO_SUFFIXES
from capera_jax.media.flight_logs import Cue
from capera_jax.media.tracks import Fix, Place, Track, fix_of_span
from capera_jax.media.video import Video
from capera_jax.storage.documents import decode_text

MAX_LOG_BYTES = 500_000_000  # An hour at 120 frames a second has half as many.
GPS = ExifTags.GPS
log = logging.getLogger(__name__)


@dataclass
class FileGeotags:
    """The GPS track and the date of one video or photo, as far as they are known."""

    track: Track = ()  # A photo's track has one fix.
    filmed: datetime | None = None
    source: str = ""  # It names the file that the track was read from.
    is_final: bool = True  # It is False after a read error, which may be temporary.
    is_aligned: bool = True  # If not, the track has only approximate places, and is no route.
    outlasts_video: bool = False  # Whether the log goes on after the video's length.
    _warned: bool = field(default=False, compare=False)

    def fix(self, start: float, end: float) -> Fix | None:
        """Returns the fix at the middle of a span. The first gap in the track gives a warning."""
        found = fix_of_span(self.track, start, end)
        if self.track and self.is_aligned and not found and not self._warned:
            log.warning("%s has no fix for some of the footage, which gets no place.", self.source)
            self._warned = True
        return found


def log_beside(video: Path) -> Path | None:
    """Returns the SRT file that has the video's name, if there is one."""
    if video.suffix.lower() not in VIDEO_SUFFIXES:
        return None
    logs = map(video.with_suffix, (".SRT", ".srt", ".Srt"))
    return next(filter(Path.is_file, logs), None)


def read_geotags(path: Path) -> FileGeotags:
    """Returns what is known of a file's track and date. A bad log or tag gives one warning."""
    if not path.is_file():
        return FileGeotags()
    if path.suffix.lower() in PHOTO_SUFFIXES:
        return _read_photo_geotags(path)
    log_file, problems, is_final = log_beside(path), [], True
    embedded_cues, created = _read_embedded(path)
    filmed, unaligned = created, None
    for origin in filter(None, (log_file, path)):
        source = printable(origin) if origin is log_file else f"The log in {printable(path)}"
        try:
            cues = _read_log(origin) if origin is log_file else embedded_cues
            if cues is not None:
                filmed = flight_logs.start_time(cues) or filmed
                found = replace(_align_log(cues, origin, path, created), source=source)
                found.filmed = found.filmed or filmed
                if found.is_aligned:
                    return found
                unaligned = found  # A log within the video was trimmed with it, and is better.
        except UnreadableMedia as error:
            problems.append(f"{source} {error}")
        except OSError as error:
            problems.append(f"{source} cannot be read ({error.strerror})")
            is_final = False
        except MediaError:  # Whoever reads the frames reports that.
            is_final = False
    if unaligned:
        log.warning(
            "%s outlasts its video, and the clocks do not show which part was cut. So the video "
            "gets no track, and a place only where the drone stayed within %.0f m.",
            unaligned.source,
            log_alignment.AGREEMENT_METRES,
        )
        return unaligned
    if problems:
        log.warning("%s, so the video gets no place.", problems[0])
    return FileGeotags(filmed=filmed, is_final=is_final)


def _align_log(cues: list[Cue], origin: Path, path: Path, created: datetime | None) -> FileGeotags:
    """Returns the part of a log that the video at `path` shows. `origin` holds the log."""
    track, log_start = flight_logs.parse_track(cues), flight_logs.start_time(cues)
    with Video(path) as video:
        duration = video.duration
    surplus = cues[-1].time - duration
    offset = 0.0 if origin == path or surplus <= log_alignment.MAX_SURPLUS_SECONDS else None
    if offset is None and log_start and created:
        clock = log_start, flight_logs.start_time(reversed(cues)) or log_start
        offset = log_alignment.offset_by_clocks(
            clock, _modified_time(origin), created, _modified_time(path), surplus
        )
    if offset is None:
        agreed = log_alignment.agreed_by_all_offsets(track, surplus, duration)
        return FileGeotags(agreed, log_start, is_aligned=False, outlasts_video=True)
    filmed = log_start and log_start + timedelta(seconds=offset)
    own_track = log_alignment.trim_track(track, offset, duration)
    return FileGeotags(own_track, filmed, outlasts_video=surplus > 0)


def _modified_time(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)


def _read_log(path: Path) -> list[Cue] | None:
    """Returns the cues of a flight log, or None if the file holds ordinary subtitles."""
    if path.stat().st_size > MAX_LOG_BYTES:
        raise UnreadableMedia(f"is over the limit of {MAX_LOG_BYTES // 10**6} MB")
    cues = flight_logs.parse_cues("\n".join(decode_text(path.read_bytes()).splitlines()))
    return cues if not cues or _is_log(cues) else None


def _is_log(cues: list[Cue]) -> bool:
    return any(flight_logs.TELEMETRY.search(cue.text) for cue in cues)


def _read_embedded(video: Path) -> tuple[list[Cue] | None, datetime | None]:
    """Returns a video's embedded flight log and its date. Damage is left to the decoder."""
    cues, created = None, None
    with contextlib.suppress(UnreadableMedia, av.FFmpegError, OSError), video.open("rb") as file:
        container, footage = open_video(file)
        with container:
            with contextlib.suppress(ValueError):
                created = datetime.fromisoformat(container.metadata.get("creation_time", ""))
            cues = next(filter(_is_log, _subtitle_tracks(container, footage)), None)
    return cues, created


def _subtitle_tracks(container: InputContainer, footage: av.VideoStream) -> list[list[Cue]]:
    tracks: dict[int, list[Cue]] = {stream.index: [] for stream in container.streams.subtitles}
    if not tracks:
        return []
    origin = float((footage.start_time or 0) * (footage.time_base or 0))
    for stream in container.streams:
        if stream.index not in tracks:
            stream.discard = Discard.all  # Otherwise the whole file would be read.
    for packet in container.demux(list(container.streams.subtitles)):
        if packet.pts is not None and packet.time_base:
            length_bytes = 2 if packet.stream.name == "mov_text" else 0
            text = bytes(packet)[length_bytes:]
            time = float(packet.pts * packet.time_base) - origin
            tracks[packet.stream.index].append(Cue(time, text.decode("latin-1")))
    return list(tracks.values())


def _read_photo_geotags(path: Path) -> FileGeotags:
    name, filmed = printable(path), None
    try:
        with (
            photos.decoding(),
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=photos.FORMATS) as image,
        ):
            exif = image.getexif()
            gps, details = exif.get_ifd(ExifTags.IFD.GPSInfo), exif.get_ifd(ExifTags.IFD.Exif)
    except UnreadableMedia:
        return FileGeotags()
    with contextlib.suppress(ValueError, TypeError):
        taken = details.get(ExifTags.Base.DateTimeOriginal, "")
        filmed = datetime.strptime(taken[:19], "%Y:%m:%d %H:%M:%S")
    if GPS.GPSLatitude not in gps and GPS.GPSLongitude not in gps:
        return FileGeotags(filmed=filmed)
    place = Place(
        _degrees(gps, GPS.GPSLatitude, GPS.GPSLatitudeRef, {"N": 1, "S": -1}),
        _degrees(gps, GPS.GPSLongitude, GPS.GPSLongitudeRef, {"E": 1, "W": -1}),
    )
    if place.is_real and gps.get(GPS.GPSStatus) != "V":  # V means that the fix is void.
        return FileGeotags([Fix(0, place)], filmed, name)
    log.warning("%s has GPS tags that are incomplete or hold no fix, so it gets no place.", name)
    return FileGeotags(filmed=filmed)


def _degrees(gps: Mapping[int, Any], tag: int, side_tag: int, signs: Mapping[str, int]) -> float:
    """Returns a signed angle, or NaN unless the tags give both the angle and the hemisphere."""
    try:
        degrees, minutes, seconds = map(float, gps[tag])
        sign = signs[gps[side_tag].strip("\0 ").upper()]
    except (AttributeError, KeyError, TypeError, ValueError):
        return math.nan
    return round(sign * (degrees + minutes / 60 + seconds / 3600), 7)
