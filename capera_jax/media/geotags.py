"""Where and when a file was filmed: from its flight log, its subtitle track or its tags."""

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
from capera_jax.media.tracks import Fix, Place, Track, place_of_span
from capera_jax.media.video import Video
from capera_jax.storage.documents import decode_text

MOST_LOG_BYTES = 500_000_000  # An hour at 120 frames a second has half as many.
GPS = ExifTags.GPS
log = logging.getLogger(__name__)


@dataclass
class FileGeotags:
    track: Track = ()  # A photo's has one fix.
    filmed: datetime | None = None
    source: str = ""  # What the track was read from.
    is_final: bool = True  # Not if the disk failed to give the log, which may pass.
    is_aligned: bool = True  # If not, the track has only approximate places, and is no route.
    outlasts_video: bool = False  # Whether the log goes on after the video's length.
    _warned: bool = field(default=False, compare=False)

    def place(self, start: float, end: float) -> Place | None:
        """At the middle of a span."""
        found = place_of_span(self.track, start, end)
        if self.track and self.is_aligned and not found and not self._warned:
            log.warning("%s has no fix for some of the footage, which gets no place.", self.source)
            self._warned = True
        return found


def log_beside(video: Path) -> Path | None:
    if video.suffix.lower() not in VIDEO_SUFFIXES:
        return None
    logs = map(video.with_suffix, (".SRT", ".srt", ".Srt"))
    return next(filter(Path.is_file, logs), None)


def read_geotags(path: Path) -> FileGeotags:
    """What is unknown is left out. If a log or a tag is to blame, one warning says why."""
    if not path.is_file():
        return FileGeotags()
    if path.suffix.lower() in PHOTO_SUFFIXES:
        return _of_photo(path)
    beside, complaints, is_final = log_beside(path), [], True
    inside, created = _inside(path)
    filmed, unaligned = created, None
    for origin in filter(None, (beside, path)):
        source = printable(origin) if origin is beside else f"The log in {printable(path)}"
        try:
            cues = _read_log(origin) if origin is beside else inside
            if cues is not None:
                filmed = flight_logs.start_time(cues) or filmed
                found = replace(_aligned(cues, origin, path, created), source=source)
                found.filmed = found.filmed or filmed
                if found.is_aligned:
                    return found
                unaligned = found  # A log within the video was trimmed with it, and is better.
        except UnreadableMedia as error:
            complaints.append(f"{source} {error}")
        except OSError as error:
            complaints.append(f"{source} cannot be read ({error.strerror})")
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
    if complaints:
        log.warning("%s, so the video gets no place.", complaints[0])
    return FileGeotags(filmed=filmed, is_final=is_final)


def _aligned(cues: list[Cue], origin: Path, path: Path, created: datetime | None) -> FileGeotags:
    """Returns the part of a log that the video at `path` shows. `origin` holds the log."""
    track, began = flight_logs.parse_track(cues), flight_logs.start_time(cues)
    with Video(path) as video:
        duration = video.duration
    surplus = cues[-1].time - duration
    offset = 0.0 if origin == path or surplus <= log_alignment.MAX_SURPLUS_SECONDS else None
    if offset is None and began and created:
        clock = began, flight_logs.start_time(reversed(cues)) or began
        offset = log_alignment.offset_by_clocks(
            clock, _saved(origin), created, _saved(path), surplus
        )
    if offset is None:
        agreed = log_alignment.agreed_by_all_offsets(track, surplus, duration)
        return FileGeotags(agreed, began, is_aligned=False, outlasts_video=True)
    filmed = began and began + timedelta(seconds=offset)
    own = log_alignment.trim_track(track, offset, duration)
    return FileGeotags(own, filmed, outlasts_video=surplus > 0)


def _saved(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)


def _read_log(path: Path) -> list[Cue] | None:
    """Returns the cues of a flight log, or None if the file holds ordinary subtitles."""
    if path.stat().st_size > MOST_LOG_BYTES:
        raise UnreadableMedia(f"is over the limit of {MOST_LOG_BYTES // 10**6} MB")
    cues = flight_logs.parse_cues("\n".join(decode_text(path.read_bytes()).splitlines()))
    return cues if not cues or _is_log(cues) else None


def _is_log(cues: list[Cue]) -> bool:
    return any(flight_logs.TELEMETRY.search(cue.text) for cue in cues)


def _inside(video: Path) -> tuple[list[Cue] | None, datetime | None]:
    """Returns a subtitle track that is a log, and the date. Reading frames tells of damage."""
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
            stream.discard = Discard.all  # Or the whole file would be read.
    for packet in container.demux(list(container.streams.subtitles)):
        if packet.pts is not None and packet.time_base:
            length_bytes = 2 if packet.stream.name == "mov_text" else 0
            text = bytes(packet)[length_bytes:]
            time = float(packet.pts * packet.time_base) - origin
            tracks[packet.stream.index].append(Cue(time, text.decode("latin-1")))
    return list(tracks.values())


def _of_photo(path: Path) -> FileGeotags:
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
    if place.is_real and gps.get(GPS.GPSStatus) != "V":  # "Void".
        return FileGeotags([Fix(0, place)], filmed, name)
    log.warning("%s has GPS tags that are incomplete or hold no fix, so it gets no place.", name)
    return FileGeotags(filmed=filmed)


def _degrees(gps: Mapping[int, Any], tag: int, side_tag: int, signs: Mapping[str, int]) -> float:
    """NaN unless the tags give both the angle and the side of the globe."""
    try:
        degrees, minutes, seconds = map(float, gps[tag])
        sign = signs[gps[side_tag].strip("\0 ").upper()]
    except (AttributeError, KeyError, TypeError, ValueError):
        return math.nan
    return round(sign * (degrees + minutes / 60 + seconds / 3600), 7)
