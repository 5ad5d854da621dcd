"""Reads each file of a listing once, to learn its content and whether it can be used."""

import re
from pathlib import Path

from capera_jax.annotations.records import Event, Example
from capera_jax.data.index import Index, Problem, Record
from capera_jax.data.sources.listing import Clip, Entry, Link, Listing, Missing, Unseen
from capera_jax.errors import MediaError
from capera_jax.media.feature_files import read_features
from capera_jax.media.frame_folders import FrameFolder, frames_in, with_duration
from capera_jax.media.video import Media, Video
from capera_jax.storage.files import bytes_digest, digest, file_digest

_LATE_SECONDS = 1.0  # Annotations overrun a little; an event later than this is a mistake.
# Older readers took animations for photos, and misread HEIC, deep TIFFs and joined recordings.
_ONCE_MISREAD = re.compile(r"(?i)\.(a?png|avif|gif|hei[cf]|hif|m2ts?|mts|mjpe?g|tiff?|ts|webp)$")


def check_entry(listing: Listing, split: str, entry: Entry) -> tuple[Record, bytes] | Problem:
    """Returns an entry's record and the clip to copy, which is empty for linked media."""
    try:
        match entry.media:
            case Missing(name, cause, expected):
                return Problem(split, entry.id, f"{name}: {cause}.", expected)
            case Unseen():
                events = tuple(Event(0, 0, event.captions) for event in entry.events)
                return Record(Example(entry.id, "", 0, events, entry.label)), b""
            case Clip() as clip:
                content = clip.read()
                return Record(_video_example(entry, content, clip.name)), content
            case Link() as link:
                path = listing.root / link.path
                if listing.features:
                    return _feature_record(entry, link, path), b""
                media = with_duration(path, entry.duration or 0)
                return Record(_video_example(entry, media, str(path)), link.path), b""
    except MediaError as error:
        return Problem(split, entry.id, str(error))


def is_misread(listing: Listing, index: Index) -> bool:
    """Returns whether a set from older readers has a wrong duration, or left out a good file."""
    stored = {(s, r.example.id): r for s, records in index.records.items() for r in records}
    for split, entries in listing.splits.items():
        for entry in entries:
            match entry.media:
                case Clip(name=name) | Link(path=name) if _ONCE_MISREAD.search(name):
                    result = check_entry(listing, split, entry)
                    record = None if isinstance(result, Problem) else result[0]
                    if record != stored.get((split, entry.id)):
                        return True
    return False


def _video_example(entry: Entry, media: Media, name: str) -> Example:
    with Video(media, name, alone=False) as video:
        video.check()
    latest = entry.events[-1].start
    if latest > video.duration + _LATE_SECONDS:
        raise MediaError(f"{name}: it lasts {video.duration:g} s, but an event is at {latest:g} s.")
    duration = entry.duration or video.duration
    events = tuple(
        Event(min(event.start, duration), min(event.end, duration), event.captions)
        for event in entry.events
    )
    return Example(entry.id, _media_digest(media), duration, events, entry.label)


def _media_digest(media: Media) -> str:
    if isinstance(media, FrameFolder):
        return digest([media.duration, *map(file_digest, frames_in(media.path))])
    return bytes_digest(media) if isinstance(media, bytes) else file_digest(media)


def _feature_record(entry: Entry, link: Link, path: Path) -> Record:
    features = read_features(path, link.group)
    example = Example(entry.id, bytes_digest(features.data), entry.duration or 0, entry.events)
    return Record(example, link.path, link.group, *features.shape)
