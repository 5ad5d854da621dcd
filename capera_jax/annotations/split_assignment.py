"""Assigns the splits that caption files leave open, so that no footage lies in two of them.

The readers give each video its stated split, or else a hash of its id. Runs that were begun by
releases up to bd4c606 use that as it is. For everything else, `assign_splits` improves on it.
"""

import bisect
import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from capera_jax.annotations import msvd
from capera_jax.annotations.records import SPLITS, Annotations
from capera_jax.annotations.splits import parse_split, split_of_caption_file
from capera_jax.errors import first_few

log = logging.getLogger(__name__)

Groups = Iterable[Sequence[str]]  # Each holds the ids of videos that show the same footage.

# MSVD, VATEX and Kinetics name a clip by its YouTube id, its start and its end. Such an id can end
# in only 16 characters, and has a capital after its first, unlike a name such as "Camera_left".
_YOUTUBE_SPAN = re.compile(
    r"(?:v_)?(?=.{1,9}[A-Z])([\w-]{10}[AEIMQUYcgkosw048])_(\d{1,6})_(\d{1,6})(?:\.\w+)?"
)
# Xu et al. 2016: video0 to video6512 are train, the next 497 val, and the last 2,990 test.
_MSRVTT_FIRST_OF_VAL, _MSRVTT_FIRST_OF_TEST, _MSRVTT_CLIPS = 6513, 7010, 10_000
_MSRVTT_ID = re.compile(r"video(0|[1-9]\d{0,3})")
_MSRVTT_9K = 9000  # Retrieval papers train on all but the 1,000 clips of the 1k-A test set.
_MSVD_CLIPS = 1970


def assign_splits(
    videos: Annotations,
    caption_files: Sequence[Path],
    copies: Callable[[Annotations], Groups] | None,
) -> Annotations:
    """Returns the videos with the splits that training and scoring use.

    A split that the files imply goes first, then a benchmark's published one, and then the hash.
    `copies` finds identical media, and is called only if some split is still a hash.
    """
    videos = dict(videos)
    for name, video in videos.items():
        if video.implied_split:
            split = parse_split(video.implied_split, f"{caption_files[0]}, {name}")
            videos[name] = replace(video, split=split, split_is_assigned=False)
    videos = with_published_split(videos, caption_files)
    hashed = dict.fromkeys(name for name, video in videos.items() if video.split_is_assigned)
    if not hashed:
        return videos
    splits = {name: str(video.split) for name, video in videos.items()}
    groups = [*(copies(videos) if copies else ()), *clips_of_one_video(videos)]
    moved = moves_for_groups(splits, hashed, groups)
    return videos | {name: replace(videos[name], split=split) for name, split in moved.items()}


def clips_of_one_video(ids: Iterable[str]) -> list[list[str]]:
    """Returns the groups of clips whose names show that they were cut from the same video."""
    by_source = defaultdict(list)
    for name in ids:
        match = _YOUTUBE_SPAN.fullmatch(posixpath.basename(name))
        if match and int(match[2]) < int(match[3]):
            by_source[match[1]].append(name)
    return [names for names in by_source.values() if len(names) > 1]


def moves_for_groups(
    splits: Mapping[str, str], movable: Collection[str], groups: Groups
) -> dict[str, str]:
    """Returns the new split of each video that must move for its group to lie in one split.

    A group follows a member that cannot move, or else the first of its ids in sorted order.
    """
    moved: dict[str, str] = {}
    for group in _merge_groups(groups):
        fixed = [splits[name] for name in group if name not in movable]
        target = min(fixed, key=SPLITS.index) if fixed else splits[min(group)]
        moved |= {name: target for name in group if name in movable and splits[name] != target}
    if moved:
        log.info("New runs put %s with the other clips of their footage.", first_few(sorted(moved)))
    return moved


def _merge_groups(groups: Groups) -> list[set[str]]:
    """Merges the groups that share a member."""
    group_of: dict[str, set[str]] = {}
    for group in groups:
        joined = set(group).union(*(group_of.get(name, ()) for name in group))
        group_of |= dict.fromkeys(joined, joined)
    return list({id(group): group for group in group_of.values()}.values())


def with_published_split(videos: Annotations, caption_files: Sequence[Path]) -> Annotations:
    """Gives MSR-VTT or MSVD its published split, unless the files show another choice."""
    stated = {video.split for video in videos.values() if not video.split_is_assigned}
    if not videos or stated - {"train"}:
        return videos
    ids = {name: posixpath.splitext(posixpath.basename(name))[0] for name in videos}
    file_names = " ".join(path.stem for path in caption_files)
    for benchmark, split_of in {"MSR-VTT": _msrvtt_splits, "MSVD": _msvd_splits}.items():
        published = split_of(set(ids.values()), file_names)
        if not {"train", "test"} <= set(published.values()):
            continue
        # A subset is the user's own choice if its file is named for a split, or they marked it.
        is_whole = len(published) == (_MSRVTT_CLIPS if benchmark == "MSR-VTT" else _MSVD_CLIPS)
        is_marked_by_user = stated and not all(video.may_be_absent for video in videos.values())
        if not is_whole and (is_marked_by_user or any(map(split_of_caption_file, caption_files))):
            continue
        log.info(
            "%s %s. These are the clips of %s, so new runs use its published split.",
            caption_files[0],
            "marks every clip as train" if stated else "gives no split",
            benchmark,
        )
        return {
            name: replace(video, split=published[ids[name]], split_is_assigned=False)
            for name, video in videos.items()
        }
    return videos


def _msrvtt_splits(ids: Collection[str], file_names: str) -> dict[str, str]:
    """Returns each id's split, or nothing if these are not MSR-VTT's captioning clips."""
    if not all(map(_MSRVTT_ID.fullmatch, ids)) or len(ids) == _MSRVTT_9K:
        return {}
    numbers = {name: int(name.removeprefix("video")) for name in ids}
    # People number their own clips in this way too, but they leave no gaps.
    has_gaps = max(numbers.values()) > len(ids)
    is_named = re.search(r"(?i)msr.?vtt|videodatainfo", file_names)
    if not (has_gaps or is_named or len(ids) == _MSRVTT_CLIPS):
        return {}

    limits = _MSRVTT_FIRST_OF_VAL, _MSRVTT_FIRST_OF_TEST
    return {name: SPLITS[bisect.bisect(limits, number)] for name, number in numbers.items()}


def _msvd_splits(ids: Collection[str], file_names: str) -> dict[str, str]:
    """Returns each id's split, or nothing if these are not MSVD's clips."""
    if not all(map(msvd.CLIP.fullmatch, ids)):
        return {}
    # Other sets name their clips in the same two ways.
    has_known_clip = any(clip in ids for clip in msvd.FIRST_CLIPS)
    if not (has_known_clip or len(ids) == _MSVD_CLIPS or "msvd" in file_names.lower()):
        return {}
    return {name: msvd.usual_split(name) for name in ids}
