"""The formats that `data.name` chooses from, and what is asked of a data set."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from capera_jax.annotations import published
from capera_jax.data.sources.activitynet import list_activitynet
from capera_jax.data.sources.capera import list_capera
from capera_jax.data.sources.folder import list_folder
from capera_jax.data.sources.listing import SPLIT_RULES, Listing
from capera_jax.data.sources.published import list_published
from capera_jax.data.sources.synthetic import list_synthetic
from capera_jax.errors import InputError
from capera_jax.storage.cache import Cache
from capera_jax.storage.files import expanded


@dataclass(frozen=True)
class DataSpec:
    """Says which data set to open, and how to divide it."""

    name: str
    source: str = ""
    skip_bad: bool = False
    validation: bool = True  # If it is False, the val split is a part of train.
    scene: str = "clips"  # This and `examples` are for `synthetic`.
    examples: int = 2048
    fps: float = 30.0  # The frame rate of clips that are folders of frames.
    captions_only: bool = False  # No training video is opened, and the others may be absent.
    # The data digest of a run that began before SPLIT_RULES. If the set that the earlier rules give
    # has this digest, then that set is opened, so that the run keeps the split that it had.
    earlier_digest: str = ""
    split_rules: int = SPLIT_RULES

    @property
    def path(self) -> Path:
        """The folder or file that holds the data."""
        if "://" in self.source:
            raise InputError(f"data.source must be a folder. Copy or mount {self.source} as one.")
        return expanded(self.source or f"data/{self.name}")

    @property
    def settles_splits(self) -> bool:
        """Whether today's rules apply, which keep the copies of a video in one split."""
        return self.split_rules == SPLIT_RULES

    @cached_property
    def published(self) -> list[Path]:
        """The caption files of a `folder` that holds a benchmark, rather than metadata."""
        return published.caption_files(self.path)


def _list_capera(spec: DataSpec, cache: Cache) -> Listing:
    return list_capera(spec.path, cache, not spec.captions_only, spec.settles_splits)


def _list_folder(spec: DataSpec, cache: Cache) -> Listing:
    if spec.published:
        root = published.root(spec.path)
        return list_published(root, spec.published, spec.fps, spec.settles_splits)
    return list_folder(spec.path, spec.fps, spec.settles_splits)


SOURCES: dict[str, Callable[[DataSpec, Cache], Listing]] = {
    "capera": _list_capera,
    "activitynet": lambda spec, cache: list_activitynet(spec.path, cache, spec.settles_splits),
    "folder": _list_folder,
    "synthetic": lambda spec, _: list_synthetic(spec.scene, spec.examples),
}
