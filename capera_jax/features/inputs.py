"""The one path from footage to an encoder's inputs, for `train`, `evaluate` and `caption`."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float

from capera_jax.annotations.records import Example
from capera_jax.annotations.segments import Span
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Clips, Item, Reader


class Inputs(Protocol):
    """Made from video (`Decoded`), or from features that someone else computed (`Supplied`).

    Either gives a span of footage as one *clip* of a fixed shape, or all the footage as *rows* of
    features in time. `stored_clips` and `stored_rows` do the same for a whole split.
    """

    @property
    def blank_clip(self) -> np.ndarray:
        """Zeros in the shape of a clip: [tokens, width], or for a trained backbone its frames."""

    @property
    def per_frame(self) -> bool:
        """Whether each of a clip's tokens is made of one frame alone."""

    def find(self, paths: Sequence[Path]) -> list[Path]:
        """The files that can be read, with each folder replaced by those under it."""

    def open(
        self, path: Path, array: np.ndarray | None, fps: float, duration: float | None
    ) -> AbstractContextManager[Any]:
        """Footage, with a `duration`. With an array, `path` only names it."""

    def changes(self, footage: Any, longest: float) -> Iterator[Span]:
        """Events that are found without training, each of at most `longest` seconds."""

    def is_blank(self, footage: Any, span: Span) -> bool:
        """Whether what `clips` or `rows` has read of this span showed nothing."""

    def clips(self, footage: Any, spans: Sequence[Span]) -> Generator[np.ndarray, None, None]:
        """Yields one clip for each span, by `read_clips` and then `encode_clips`."""

    def read_clips(self, footage: Any, spans: Sequence[Span]) -> Generator[np.ndarray, None, None]:
        """Yields each span's frames, or its supplied features. No model runs."""

    def encode_clips(self, clips: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Takes what `read_clips` gave, of any files, through the backbone if that is frozen."""

    def count_rows(self, footage: Any) -> int: ...

    def rows(
        self, footage: Any, pieces: Sequence[range]
    ) -> Generator[Float[np.ndarray, "rows width"], None, None]: ...

    def hold(self, footage: Any, rows: range) -> Float[np.ndarray, "rows width"]:
        """These rows, which `rows` then need not compute again. Only the latest are held."""

    def examples(self, dataset: Dataset, split: str) -> Sequence[Example]:
        """With their durations, and their events' ends."""

    def stored_clips(self, dataset: Dataset, split: str) -> Clips:
        """An item for each event."""

    def stored_rows(self, dataset: Dataset, split: str) -> tuple[Sequence[Item], Reader]:
        """An item for each video, and how to read its rows."""
