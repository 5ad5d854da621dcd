"""Gives the videos of a caption file the splits that training gives them, for scoring too."""

import logging
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from capera_jax.annotations import metadata, published, split_assignment, splits, values
from capera_jax.annotations.copies import Location, find_copies
from capera_jax.annotations.records import Annotation, Annotations
from capera_jax.errors import InputError

log = logging.getLogger(__name__)


def no_copies(videos: Annotations) -> split_assignment.Groups:
    return []


def copies_by_path(source: Path, videos: Annotations) -> split_assignment.Groups:
    """Returns the groups of identical media that a metadata file names."""
    root = metadata.root(source)
    media = {name: Location(metadata.spelled_on_disk(root, name)) for name in videos}
    return find_copies(root, media)


def copies_by_id(source: Path, videos: Annotations) -> split_assignment.Groups:
    """Returns the groups of identical media that lie anywhere beside a benchmark's captions."""
    from capera_jax.annotations.by_id import locate  # It imports h5py, which is slow.

    root = published.root(source)
    try:
        return find_copies(root, locate(root, videos)[0])
    except InputError:  # No run has trained on these media, and scoring does not need them.
        return []


def with_splits(videos: Annotations, path: Path) -> Annotations:
    """Gives each video its own split, or its caption file's, or its folder's, or else a hash."""
    of_file = splits.split_of_caption_file(path)
    media = {name: video.file or name for name, video in videos.items()}
    of_media, implied = splits.by_folder(media.values()), splits.implied_by_folders(media.values())

    def placed(name: str, video: Annotation) -> Annotation:
        if stated := video.split or of_file or of_media.get(media[name]):
            return replace(video, split=stated, may_be_absent=True)
        video = replace(video, split=splits.hashed_split(name), split_is_assigned=True)
        return replace(video, implied_split=implied.get(media[name]), may_be_absent=True)

    return {name: placed(name, video) for name, video in videos.items()}


@dataclass(frozen=True)
class CaptionSet:
    """The videos of a caption file or a folder, with what is needed to settle their splits."""

    videos: Annotations
    path: Path
    caption_files: Sequence[Path]
    copies: Callable[[Annotations], split_assignment.Groups] = no_copies
    # This is given for a training file out of which runs carve their val split.
    carve: Callable[[Iterable[str]], dict[str, str]] | None = None

    @classmethod
    def of_metadata(cls, videos: Annotations, source: Path) -> Self:
        file = source / "metadata" if source.is_dir() else source
        return cls(videos, source, [file], partial(copies_by_path, source))

    @property
    def has_splits(self) -> bool:
        """Whether the reader gave any, be they stated or hashed."""
        return any(video.split for video in self.videos.values())

    def initial_splits(self) -> Annotations:
        """Returns the videos in the splits of a run that an earlier release began."""
        if self.carve:
            sides = self.carve(self.videos)
            return {
                name: replace(video, split=sides[name], split_is_assigned=True)
                for name, video in self.videos.items()
            }
        if all(video.split for video in self.videos.values()):
            return self.videos
        return with_splits(self.videos, self.path)

    def final_splits(self) -> Annotations:
        """Returns the videos in the splits of a new run."""
        return split_assignment.assign_splits(
            self.initial_splits(), self.caption_files, self.copies
        )

    def final_splits_by_names(self) -> Annotations:
        """As `final_splits`, but without looking at any media."""
        return split_assignment.assign_splits(self.initial_splits(), self.caption_files, no_copies)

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

        def whole() -> Annotations:
            return {name: replace(video, split=None) for name, video in self.videos.items()}

        all_predicted = is_undivided and predicted >= set(ids.values())
        if all_predicted and _count_dealt(self.final_splits_by_names()):
            return whole(), ""
        videos, earlier = self.final_splits(), self.initial_splits()
        now, then = members(videos), members(earlier)
        fits_earlier = predicted == then or (predicted <= then and not predicted <= now)
        if _count_dealt(earlier) and predicted != now and fits_earlier:
            log.warning("The predictions are of the %s split that an earlier release dealt.", split)
            videos, now = earlier, then
        if not (dealt := _count_dealt(videos)):
            # ActivityNet's val_1.json is a run's test split, whatever its name says.
            return whole() if is_undivided and not now else videos, ""
        advice = (
            f"{self.path} gives no split for {dealt:,} of its {len(ids):,} videos, so training "
            f"deals them out, which puts {len(now):,} in {split}. The predictions are of other "
            "videos. Copies of a clip share a split, so use the file where it lies beside its "
            "media; or predict every video; or state each video's split."
        )
        return whole() if is_undivided and not predicted <= now else videos, advice


def _count_dealt(videos: Annotations) -> int:
    return sum(video.split_is_assigned for video in videos.values())
