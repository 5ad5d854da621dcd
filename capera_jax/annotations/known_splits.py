"""The published splits of MSR-VTT and MSVD, which follow from their ids in any form of file."""

import logging
import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from capera_jax.annotations import msvd, splits
from capera_jax.annotations.records import Annotations

log = logging.getLogger(__name__)

# Xu et al. 2016: video0 to video6512 are train, the next 497 val, and the last 2,990 test.
_MSRVTT_FIRST_OF_VAL, _MSRVTT_FIRST_OF_TEST, _MSRVTT_CLIPS = 6513, 7010, 10_000
_MSRVTT_ID = re.compile(r"video(0|[1-9]\d{0,3})")
_MSRVTT_9K = 9000  # Retrieval papers train on all but the 1,000 clips of the 1k-A test set.
_MSVD_CLIPS = 1970


def with_published_split(videos: Annotations, caption_files: Sequence[Path]) -> Annotations:
    """Gives a benchmark its published split, unless its files show that someone chose another."""
    stated = {video.split for video in videos.values() if not video.split_is_ours}
    if not videos or stated - {"train"}:
        return videos
    ids = {name: posixpath.splitext(posixpath.basename(name))[0] for name in videos}
    file_names = " ".join(path.stem for path in caption_files)
    for benchmark, split_of in {"MSR-VTT": _msrvtt, "MSVD": _msvd}.items():
        published = split_of(set(ids.values()), file_names)
        if not {"train", "test"} <= set(published.values()):
            continue
        # A part of the set is someone's choice if they call it a split, or marked it themselves.
        is_whole = len(published) == (_MSRVTT_CLIPS if benchmark == "MSR-VTT" else _MSVD_CLIPS)
        own_marks = stated and not all(video.may_be_absent for video in videos.values())
        if not is_whole and (own_marks or any(map(splits.of_caption_file, caption_files))):
            continue
        log.info(
            "%s %s. These are the clips of %s, so new runs use its published split.",
            caption_files[0],
            "marks every clip as train" if stated else "gives no split",
            benchmark,
        )
        return {
            name: replace(video, split=published[ids[name]], split_is_ours=False)
            for name, video in videos.items()
        }
    return videos


def _msrvtt(ids: Collection[str], file_names: str) -> dict[str, str]:
    """Returns each id's split, or nothing if these are not MSR-VTT's captioning clips."""
    if not all(map(_MSRVTT_ID.fullmatch, ids)) or len(ids) == _MSRVTT_9K:
        return {}
    numbers = {name: int(name.removeprefix("video")) for name in ids}
    # People number their own clips in this way too, but they leave no gaps.
    has_gaps = max(numbers.values()) > len(ids)
    is_named = re.search(r"(?i)msr.?vtt|videodatainfo", file_names)
    if not (has_gaps or is_named or len(ids) == _MSRVTT_CLIPS):
        return {}

    def split(number: int) -> str:
        if number < _MSRVTT_FIRST_OF_VAL:
            return "train"
        return "val" if number < _MSRVTT_FIRST_OF_TEST else "test"

    return {name: split(number) for name, number in numbers.items()}


def _msvd(ids: Collection[str], file_names: str) -> dict[str, str]:
    """Returns each id's split, or nothing if these are not MSVD's clips."""
    if not all(map(msvd.CLIP.fullmatch, ids)):
        return {}
    # Other sets name their clips in the same two ways.
    has_known_clip = any(clip in ids for clip in msvd.FIRST_CLIPS)
    if not (has_known_clip or len(ids) == _MSVD_CLIPS or "msvd" in file_names.lower()):
        return {}
    return {name: msvd.usual_split(name) for name in ids}
