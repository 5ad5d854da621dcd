"""Gives the videos of a caption file their splits, in the same way for training and scoring."""

import logging
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from capera_jax.annotations import metadata, published, splits, values
from capera_jax.annotations.by_id import locate
from capera_jax.annotations.copies import Location, find_copies
from capera_jax.annotations.records import Annotation, Annotations
from capera_jax.annotations.split_assignment import Groups, assign_splits
from capera_jax.errors import InputError

log = logging.getLogger(__name__)


def copies_by_path(source: Path, videos: Annotations) -> Groups:
    """Returns the groups of identical media that a metadata file names."""
    root = metadata.root(source)
    media = {name: Location(metadata.spelled_on_disk(root, name)) for name in videos}
    return find_copies(root, media)


def copies_by_id(source: Path, videos: Annotations) -> Groups:
    """Returns the groups of identical media that lie anywhere beside a benchmark's captions."""
    root = published.root(source)
    try:
        return find_copies(root, locate(root, videos)[0])
    except InputError:  # No run has trained on these media, and scoring does not need them.
        return []


def with_splits(videos: Annotations, path: Path) -> Annotations:
    """Gives each video its own split, or its caption file's, or its folder's, or else a hash."""
    file_split = splits.split_of_caption_file(path)
    media = {name: video.file or name for name, video in videos.items()}
    folder_splits, implied = (
        splits.by_folder(media.values()),
        splits.implied_by_folders(media.values()),
    )

    def with_split(name: str, video: Annotation) -> Annotation:
        if stated := video.split or file_split or folder_splits.get(media[name]):
            return replace(video, split=stated, may_be_absent=True)
        video = replace(video, split=splits.hashed_split(name), split_is_assigned=True)
        return replace(video, implied_split=implied.get(media[name]), may_be_absent=True)

    return {name: with_split(name, video) for name, video in videos.items()}


@dataclass(frozen=True)
class CaptionSet:
    """The videos of a caption file or a folder, and what is needed to assign their splits."""

    videos: Annotations
    path: Path
    caption_files: Sequence[Path]
    copies: Callable[[Annotations], Groups] | None = None  # It finds identical media.
    # This is given for a training file from which runs take their val split.
    validation_split: Callable[[Iterable[str]], dict[str, str]] | None = None

    @classmethod
    def of_metadata(cls, videos: Annotations, source: Path) -> Self:
        """Returns the set for videos that were read from a metadata file or its folder."""
        file = source / "metadata" if source.is_dir() else source
        return cls(videos, source, [file], partial(copies_by_path, source))

    @property
    def has_splits(self) -> bool:
        """Whether the reader gave any video a split, either stated or hashed."""
        return any(video.split for video in self.videos.values())

    def initial_splits(self) -> Annotations:
        """Returns the videos in their stated or hashed splits, as earlier releases used them."""
        if self.validation_split:
            split_of = self.validation_split(self.videos)
            return {
                name: replace(video, split=split_of[name], split_is_assigned=True)
                for name, video in self.videos.items()
            }
        if all(video.split for video in self.videos.values()):
            return self.videos
        return with_splits(self.videos, self.path)

    def final_splits(self, read_media: bool = True) -> Annotations:
        """Returns the videos in a new run's splits. Only with `read_media` are copies found."""
        copies = self.copies if read_media else None
        return assign_splits(self.initial_splits(), self.caption_files, copies)

    def splits_for_predictions(self, split: str, predicted: Set[str]) -> tuple[Annotations, str]:
        """Returns the videos in the splits that the predictions fit, and advice for a mismatch.

        Where the file leaves its splits open, the predictions may be those of a new run, of a run
        that an earlier release began, or of the whole file, whose videos then get no split.
        """
        ids = {name: values.video_id(name, str(self.path)) for name in self.videos}
        wanted = splits.SPLIT_NAMES.get(split.lower())
        is_undivided = all(
            video.split_is_assigned or not video.split for video in self.videos.values()
        )

        def members(videos: Annotations) -> set[str]:
            return {ids[name] for name, video in videos.items() if video.split == wanted}

        def unsplit() -> Annotations:
            return {name: replace(video, split=None) for name, video in self.videos.items()}

        all_predicted = is_undivided and predicted >= set(ids.values())
        if all_predicted and _count_assigned(self.final_splits(read_media=False)):
            return unsplit(), ""
        videos, earlier = self.final_splits(), self.initial_splits()
        current_ids, earlier_ids = members(videos), members(earlier)
        fits_earlier = predicted == earlier_ids or (
            predicted <= earlier_ids and not predicted <= current_ids
        )
        if _count_assigned(earlier) and predicted != current_ids and fits_earlier:
            log.warning("The predictions are of the %s split that an earlier release made.", split)
            videos, current_ids = earlier, earlier_ids
        if not (assigned := _count_assigned(videos)):
            # ActivityNet's val_1.json is a run's test split, whatever its name says.
            return unsplit() if is_undivided and not current_ids else videos, ""
        advice = (
            f"{self.path} gives no split for {assigned:,} of its {len(ids):,} videos, so training "
            f"assigns them by a hash, which puts {len(current_ids):,} in {split}. The predictions "
            "are of other videos. Copies of a clip share a split, so use the file where it lies "
            "beside its media; or predict every video; or state each video's split."
        )
        return unsplit() if is_undivided and not predicted <= current_ids else videos, advice


def _count_assigned(videos: Annotations) -> int:
    return sum(video.split_is_assigned for video in videos.values())
