"""Lists a benchmark from its published caption files, with its media anywhere beside them."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from capera_jax.annotations import split_assignment, values
from capera_jax.annotations.by_id import SUFFIXES, locate
from capera_jax.annotations.copies import find_copies
from capera_jax.annotations.readers import read_published
from capera_jax.annotations.records import SPLITS
from capera_jax.data.sources.listing import (
    Clip,
    Entry,
    Link,
    Listing,
    Missing,
    content_digest,
    link_to,
    media_file,
    stamp,
    without_duration,
)
from capera_jax.media.finding import walk
from capera_jax.media.frame_folders import seconds_in
from capera_jax.storage import files

log = logging.getLogger(__name__)


def list_published(root: Path, caption_files: Sequence[Path], fps: float, settle: bool) -> Listing:
    """Lists the videos of the caption files. `fps` and `settle` are as for `list_folder`."""
    videos = read_published(caption_files)
    links, features = locate(root, videos)
    if settle:
        videos = split_assignment.assign_splits(
            videos, caption_files, lambda _: find_copies(root, links)
        )
    if any(video.split_is_assigned for video in videos.values()):
        log.warning("%s gives no split. Assigning 80/10/10 by a hash of each id.", caption_files[0])
    splits: dict[str, list[Entry]] = {split: [] for split in SPLITS}
    for name, video in videos.items():
        assert video.split
        # Untidy captions are scored as they are written, but are tidied for training.
        events = tuple(replace(e, captions=values.captions(e.captions, name)) for e in video.events)
        duration = video.duration if video.duration < math.inf else None
        link = links.get(name)
        media: Clip | Link | Missing
        if not (link and events):
            media = Missing(video.file or name, "no events" if link else "missing", expected=True)
        elif features:
            media, events = link_to(root, link), tuple(map(without_duration, events))
        else:
            media = media_file(root, link.path, link=bool(duration))
            if not duration and (root / link.path).is_dir():
                duration = seconds_in(root / link.path, fps)
        splits[video.split].append(Entry(name, media, events, duration=duration))
    return Listing(root, splits, features)


def published_state(root: Path, caption_files: Sequence[Path]) -> str:
    """Returns a digest that changes whenever the listing would."""
    media = sorted(path for path in walk(root) if path.suffix.lower() in SUFFIXES and path.exists())
    captions = [(path.name, content_digest(path)) for path in caption_files]
    return files.digest([captions, [(str(path), stamp(path)) for path in media]])
