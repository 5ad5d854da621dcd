"""Settles the splits that caption files leave open, so that no footage lies in two of them.

The readers give each video its stated split, or else a hash of its id. Releases up to bd4c606 used
that as it is, and their runs still do. `settled` improves on it for everything else.
"""

import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from capera_jax.annotations.known_splits import with_published_split
from capera_jax.annotations.records import SPLITS, Annotations
from capera_jax.annotations.splits import named
from capera_jax.errors import first_few

log = logging.getLogger(__name__)

Groups = Iterable[Sequence[str]]  # Each holds the ids of videos that show the same footage.

# MSVD, VATEX and Kinetics name a clip by its YouTube id, its start and its end. Such an id can end
# in only 16 characters, and has a capital after its first, unlike a name such as "Camera_left".
_YOUTUBE_SPAN = re.compile(
    r"(?:v_)?(?=.{1,9}[A-Z])([\w-]{10}[AEIMQUYcgkosw048])_(\d{1,6})_(\d{1,6})(?:\.\w+)?"
)


def settled(
    videos: Annotations, caption_files: Sequence[Path], copies: Callable[[Annotations], Groups]
) -> Annotations:
    """Returns the videos with the splits that training and scoring use.

    A split that the files imply goes first, then a benchmark's published one, and then the hash.
    `copies` finds identical media, and is called only if some split is still a hash.
    """
    path = caption_files[0]
    videos = videos | {
        name: replace(
            video, split=named(video.implied_split, f"{path}, {name}"), split_is_ours=False
        )
        for name, video in videos.items()
        if video.implied_split
    }
    videos = with_published_split(videos, caption_files)
    hashed = dict.fromkeys(name for name, video in videos.items() if video.split_is_ours)
    if not hashed:
        return videos
    splits = {name: str(video.split) for name, video in videos.items()}
    moved = moves(splits, hashed, [*copies(videos), *spans_of_one_video(videos)])
    return videos | {name: replace(videos[name], split=split) for name, split in moved.items()}


def spans_of_one_video(ids: Iterable[str]) -> list[list[str]]:
    """Returns the groups of clips whose names show that they were cut from the same video."""
    by_source = defaultdict(list)
    for name in ids:
        match = _YOUTUBE_SPAN.fullmatch(posixpath.basename(name))
        if match and int(match[2]) < int(match[3]):
            by_source[match[1]].append(name)
    return [names for names in by_source.values() if len(names) > 1]


def moves(splits: Mapping[str, str], movable: Collection[str], groups: Groups) -> dict[str, str]:
    """Returns the new split of each video that must move for its group to lie in one split.

    A group follows a member that cannot move, or else the first of its ids in sorted order.
    """
    moved: dict[str, str] = {}
    for group in _merged(groups):
        fixed = [splits[name] for name in group if name not in movable]
        target = min(fixed, key=SPLITS.index) if fixed else splits[min(group)]
        moved |= {name: target for name in group if name in movable and splits[name] != target}
    if moved:
        log.info("New runs put %s with the other clips of their footage.", first_few(sorted(moved)))
    return moved


def _merged(groups: Groups) -> list[set[str]]:
    """Joins the groups that share a member."""
    group_of: dict[str, set[str]] = {}
    for group in groups:
        joined = set(group).union(*(group_of.get(name, ()) for name in group))
        group_of |= dict.fromkeys(joined, joined)
    return list({id(group): group for group in group_of.values()}.values())
