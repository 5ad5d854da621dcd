"""Lists a user's own videos, photos or features, beside a `metadata.jsonl` or a `metadata.csv`."""

import contextlib
import itertools
import math
import os
from pathlib import Path

from capera_jax.annotations import metadata
from capera_jax.annotations.caption_sets import CaptionSet
from capera_jax.annotations.readers import read_annotations
from capera_jax.annotations.records import SPLITS, Annotations
from capera_jax.data.sources.listing import (
    Clip,
    Entry,
    Link,
    Listing,
    Missing,
    content_digest,
    media_file,
    stamp,
    without_duration,
)
from capera_jax.errors import InputError, MediaError, first_few, refuse_if
from capera_jax.media.finding import FEATURE_SUFFIXES
from capera_jax.media.frame_folders import seconds_in
from capera_jax.media.video import Video

_JUDGED_FILES = 50
_SLACK_SECONDS = 2.0  # A clip that is cut at key frames is a little longer than was asked for.


def list_folder(source: Path, fps: float, settle: bool) -> Listing:
    """Lists the files that the metadata names. With `settle`, their splits follow today's rules.

    `fps` is the frame rate of any clip that is a folder of frames.
    """
    root, videos = metadata.root(source), read_annotations(source, metadata.FORMAT)
    if settle:
        videos = CaptionSet.of_metadata(videos, source).final_splits()
        _refuse_unused_times(source, videos)
    features = _holds_features(source, list(videos))
    splits: dict[str, list[Entry]] = {split: [] for split in SPLITS}
    for name, video in videos.items():
        assert video.split  # The metadata reader gives every file one.
        timed = any(event.end < math.inf for event in video.events)
        media = _media(root, name, link=features or timed)
        events = tuple(map(without_duration, video.events)) if features else video.events
        duration = None
        if isinstance(media, Link) and (root / media.path).is_dir():
            duration = seconds_in(root / media.path, fps)
        splits[video.split].append(Entry(name, media, events, duration=duration))
    labels = {name: video.labels for name, video in videos.items() if video.labels}
    return Listing(root, splits, features, labels=labels)


def _refuse_unused_times(source: Path, videos: Annotations) -> None:
    """Refuses to learn whole videos from captions that are evidently of a part of each.

    One start and end for each file may say where a clip was cut from a longer video, or where the
    event lies within the file. The files' durations tell which.
    """
    spans = ((name, video.unused_span) for name, video in videos.items() if video.unused_span)
    root, example = metadata.root(source), ""
    for name, (start, end) in itertools.islice(spans, _JUDGED_FILES):
        path = root / metadata.spelled_on_disk(root, name)
        with contextlib.suppress(MediaError), Video(path) as video:
            if end > video.duration + _SLACK_SECONDS:
                return
            if video.duration > end - start + _SLACK_SECONDS:
                example = f"{name} lasts {video.duration:g} s, and its row has {start:g}-{end:g} s"
    refuse_if(
        example,
        f"The times in {source} seem to mark a part of each file: {example}. To learn those parts, "
        "call the columns start and end. To learn whole files, remove the columns.",
    )


def _holds_features(source: Path, names: list[str]) -> bool:
    endings = tuple(FEATURE_SUFFIXES)
    features = [name for name in names if name.lower().endswith(endings)]
    footage = [name for name in names if not name.lower().endswith(endings)]
    if features and footage:
        raise InputError(
            f"The metadata of {source} names both features ({first_few(features, 2)}) and videos "
            f"or photos ({first_few(footage, 2)}). A model reads one kind, so list only one."
        )
    return bool(features)


def metadata_digests(source: Path) -> list[tuple[str, str, str | None]]:
    """Returns the folder, the name and the digest of each metadata file."""
    found = metadata.metadata_files(source).items()
    return [(str(folder), path.name, content_digest(path)) for folder, path in found if path]


def file_stamps(root: Path, names: list[str]) -> list[str]:
    """Returns a text for each of the metadata's files, which changes when that file does."""

    def state(name: str) -> str:
        try:
            return stamp(os.path.join(root, name))  # noqa: PTH118  # A Path takes twice as long.
        except (OSError, ValueError):  # It is missing, or its name is spelled in another way.
            return f"{_media(root, name).stamp}?"

    return [state(name) for name in names]


def _media(root: Path, name: str, link: bool = False) -> Clip | Link | Missing:
    return media_file(root, metadata.spelled_on_disk(root, name), link)
