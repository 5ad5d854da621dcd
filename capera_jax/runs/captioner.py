"""Captions files with a trained model, by the same sampling and backbone as its training."""

import contextlib
import itertools
import math
import os
import statistics
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capera_jax import build
from capera_jax.annotations.segments import Segments, SegmentsFile, Span, windows
from capera_jax.data.layouts import empty_lanes
from capera_jax.data.packing import power_of_two, round_up
from capera_jax.decoding.predictor import HostContexts
from capera_jax.errors import InputError, MediaError, own_errors, some
from capera_jax.media.arrays import ArrayVideo
from capera_jax.media.feature_files import read_features
from capera_jax.media.finding import find_media
from capera_jax.media.sampling import WINDOWS_AT_ONCE, Footage, event_rows, pieces
from capera_jax.media.video import Video
from capera_jax.report.transcripts import Caption
from capera_jax.runs.trained import Trained
from capera_jax.sharding import pad_rows
from capera_jax.threads import read_ahead

CLIPS_AT_ONCE = 4
Source = str | Path | np.ndarray
Rows = Callable[[Sequence[range]], Iterable[np.ndarray]]  # The features of each piece of a video.


@own_errors()
def load(model: str | Path) -> "Captioner":
    """An export, or the best checkpoint of a workdir, ready to caption."""
    return Captioner(Trained(model))


class Captioner:
    def __init__(self, trained: Trained) -> None:
        self._trained, self._config = trained, trained.config
        self._feature_width = trained.provenance.feature_width
        trained.load(trained.checkpoint)

    @own_errors()
    def caption(
        self,
        paths: Source | Sequence[Source],
        *,
        window: float | None = None,
        segments: Any = None,
        fps: float = 30.0,
    ) -> list[Caption]:
        """Captions videos, photos and folders, or features for a model that was trained on them.

        Args:
            paths: One path or array, or several. An array holds RGB frames as uint8, in the shape
                (frames, height, width, 3) or for a photo (height, width, 3); or rows of features.
            window: About how many seconds each caption covers; 0 for the whole file. By default
                the model's `decode.window`. Neighbours with the same caption are merged.
            segments: Events to caption instead: `[(start, end), ...]`, or a JSON file of them.
            fps: The frame rate of arrays.
        """
        if not 0 < fps < math.inf:
            raise InputError(f"fps must be more than 0, not {fps}.")
        listed = None if segments is None else SegmentsFile(segments)
        several = (
            isinstance(paths, Iterable) and not isinstance(paths, str) and not _is_array(paths)
        )
        sources: list[Any] = list(paths) if several else [paths]  # type: ignore[arg-type]
        if odd := [s for s in sources if not (isinstance(s, str | os.PathLike) or _is_array(s))]:
            raise InputError(f"Give paths or NumPy arrays to caption, not {type(odd[0]).__name__}.")
        if not any(map(_is_array, sources)):
            return [c for path in self._find(sources) for c in self._stream(path, window, listed)]
        captions: list[Caption] = []
        for number, source in enumerate(sources):
            if _is_array(source):
                name = Path(f"array {number}")
                captions += self._stream(name, window, listed, np.asarray(source), fps)
            else:
                captions += self.caption(source, window=window, segments=segments)
        return captions

    def _find(self, paths: Sequence[str | Path]) -> list[Path]:
        given = [Path(path).expanduser() for path in paths]
        if not self._feature_width:
            if found := find_media(given):
                return found
            raise InputError(f"There is no video or photo in {some(given) or 'an empty list'}.")
        found = [f for p in given for f in (sorted(p.rglob("[!.]*.npy")) if p.is_dir() else [p])]
        if not any(path.suffix.lower() == ".npy" for path in found):
            raise InputError(
                "This model was trained on supplied features, so it cannot read video.\n"
                f"Give .npy files of shape (rows, {self._feature_width}), made as those were."
            )
        return found

    def _stream(
        self,
        path: Path,
        window: float | None,
        listed: SegmentsFile | None,
        array: np.ndarray | None = None,
        fps: float = 30.0,
    ) -> Iterator[Caption]:
        """One file's captions, each as soon as it is known. With an array, `path` only names it."""
        if window is not None and not 0 <= window < math.inf:
            raise InputError(f"The window must be 0 or more seconds, not {window}.")
        seconds = self._config.decode.window if window is None else window
        captions = self._captions(path, seconds, listed.of(path) if listed else None, array, fps)
        return captions if listed else merge_repeats(captions)

    def _captions(
        self,
        path: Path,
        window: float,
        segments: Segments | None,
        array: np.ndarray | None,
        fps: float,
    ) -> Iterator[Caption]:
        def cut(duration: float) -> list[Span]:
            return segments.within(duration, path) if segments else windows(duration, window)

        with contextlib.ExitStack() as stack:
            if self._feature_width:
                features, data = self._features(path, array), self._config.data
                rows = len(features)
                duration = (segments and segments.duration) or rows * data.stride / data.fps
                spans = cut(duration)
                contexts = self._events(
                    spans, duration, rows, lambda wanted: (features[r] for r in wanted)
                )
            else:
                if path.suffix.lower() == ".npy":
                    raise MediaError(f"{path}: this model reads video, not features.")
                video: Footage = (
                    stack.enter_context(Video(path, name=str(path)))
                    if array is None
                    else ArrayVideo(array, fps, str(path))
                )
                spans = cut(video.duration)
                encode = self._video if self._config.memory.enabled else self._clips
                contexts = encode(video, spans)
            stack.callback(contexts.close)
            trained = self._trained
            said = (
                s
                for batch in contexts
                for s in trained.predictor.describe(trained.variables, batch)
            )
            for (start, end), (caption, logprob) in zip(spans, said, strict=True):
                yield Caption(str(path), round(start, 3), round(end, 3), caption, logprob)

    def _features(self, path: Path, array: np.ndarray | None) -> np.ndarray:
        if array is not None and not (
            array.ndim == 2
            and array.size
            and array.dtype.kind in "fiu"
            and np.isfinite(array).all()
        ):
            raise MediaError(
                f"{path}: this model was trained on supplied features, so give finite numbers of "
                f"shape (rows, {self._feature_width})."
            )
        features = read_features(path) if array is None else array
        if features.shape[1] != self._feature_width:
            raise MediaError(
                f"{path}: its features have width {features.shape[1]}, and this model was trained "
                f"on width {self._feature_width}."
            )
        return features

    def _clips(self, video: Footage, spans: Sequence[Span]) -> Generator[HostContexts, None, None]:
        trained, sampling = self._trained, build.sampling(self._config)
        size = round_up(min(power_of_two(len(spans)), CLIPS_AT_ONCE), trained.predictor.shards)
        # One thread, since the video is read from start to end.
        frames = read_ahead(lambda span: sampling.clip(video, *span), spans, threads=1)
        with contextlib.closing(frames):
            clips = trained.backbone(frames, len(spans)) if trained.backbone else frames
            while batch := list(itertools.islice(clips, size)):
                contexts, _ = trained.predictor.encode(
                    trained.variables, pad_rows(np.stack(batch), size)
                )
                yield contexts[: len(batch)]

    def _video(self, video: Footage, spans: Sequence[Span]) -> Generator[HostContexts, None, None]:
        sampling, backbone = build.sampling(self._config), self._trained.backbone
        assert backbone, "A DNC's backbone is always frozen."

        def features(wanted: Sequence[range]) -> Iterator[np.ndarray]:
            frames = read_ahead(lambda rows: sampling.windows(video, rows), wanted, threads=1)
            with contextlib.closing(frames):
                yield from (np.stack(list(backbone.rows(piece))) for piece in frames)

        return self._events(spans, video.duration, sampling.rows(video.duration), features)

    def _events(
        self, spans: Sequence[Span], duration: float, rows: int, features: Rows
    ) -> Generator[HostContexts, None, None]:
        """Feeds the DNC a piece at a time; only its state passes on, so memory use stays level."""
        trained, lanes = self._trained, self._trained.predictor.shards
        events = [pieces(event_rows(*span, duration, rows), WINDOWS_AT_ONCE) for span in spans]
        stream = iter(features([piece for event in events for piece in event]))
        carry = trained.model.encoder.initial_carry(lanes)
        for event in events:
            for number, piece in enumerate(itertools.islice(stream, len(event))):
                inputs = empty_lanes(lanes, WINDOWS_AT_ONCE, 1, piece.shape[1])
                inputs.features[0, : len(piece)], inputs.valid[0, : len(piece)] = piece, True
                inputs.event_start[0, 0], inputs.ends[0, 0] = number == 0, len(piece) - 1
                contexts, carry = trained.predictor.encode(trained.variables, inputs, carry)
            yield contexts[:1]


def _is_array(source: object) -> bool:
    return hasattr(source, "__array__") or hasattr(source, "__array_interface__")


def merge_repeats(captions: Iterable[Caption]) -> Iterator[Caption]:
    """What was said before a damaged place is given before the error."""
    damage = []

    def readable() -> Iterator[Caption]:
        try:
            yield from captions
        except MediaError as error:
            damage.append(error)

    for _, group in itertools.groupby(readable(), lambda caption: caption.caption):
        run = list(group)
        yield replace(run[0], end=run[-1].end, logprob=statistics.fmean(c.logprob for c in run))
    for error in damage:
        raise error
