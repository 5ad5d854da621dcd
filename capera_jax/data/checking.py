"""Reads each file of a listing once, to learn its content and whether it can be used."""

import hashlib
from pathlib import Path

from capera_jax.annotations.records import Event, Example
from capera_jax.data.index import Problem, Record
from capera_jax.data.sources.listing import Clip, Entry, Link, Listing, Missing, Unseen
from capera_jax.errors import MediaError
from capera_jax.files import file_digest
from capera_jax.media.feature_files import read_features
from capera_jax.media.video import Media, Video

_LATE_SECONDS = 1.0  # Annotations overrun a little; an event later than this is a mistake.


def check_entry(listing: Listing, split: str, entry: Entry) -> tuple[Record, bytes] | Problem:
    """The entry's record and the clip to copy, which is empty if the media stay in the source."""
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
                return Record(_video_example(entry, path, str(path)), link.path), b""
    except MediaError as error:
        return Problem(split, entry.id, str(error))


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
    digest = _digest(media) if isinstance(media, bytes) else file_digest(media)
    return Example(entry.id, digest, duration, events, entry.label)


def _feature_record(entry: Entry, link: Link, path: Path) -> Record:
    features = read_features(path, link.group)
    example = Example(entry.id, _digest(features.data), entry.duration or 0, entry.events)
    return Record(example, link.path, link.group, *features.shape)


def _digest(content: bytes | memoryview) -> str:
    """As `file_digest` gives for a file that holds it."""
    return hashlib.sha256(content).hexdigest()[:16]
