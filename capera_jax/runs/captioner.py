"""Captions files and arrays with a trained model."""

import contextlib
import functools
import itertools
import math
import os
import statistics
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Float

from capera_jax.annotations.segments import Segments, SegmentsFile, Span, windows
from capera_jax.batching import clips_per_device, fixed_batches, window_counts
from capera_jax.decoding.predictor import Said
from capera_jax.errors import InputError, MediaError, damage_last, own_errors, refuse_if
from capera_jax.events.learned import Stretch
from capera_jax.media.whereabouts import Whereabouts, whereabouts
from capera_jax.report.transcripts import Caption, placed
from capera_jax.runs.assembly import Assembly
from capera_jax.runs.config import Overrides
from capera_jax.runs.config_files import DEFAULT_MODEL
from capera_jax.settings import LEAST_FPS, MOST_BEAMS, DecodeSettings, check_window

T = TypeVar("T")
Sources = str | Path | np.ndarray | Sequence[str | Path | np.ndarray]
AUTO = "auto"
BLANK = Said("[blank footage]", 0.0)  # In the place of what the model would invent.


@own_errors()
def load(
    model: str | Path | None = None, *, checkpoint: str | int = "best", overrides: Overrides = None
) -> "Captioner":
    """A model, ready to caption.

    Args:
        model: An export, a workdir, or the config of a model that needs no training, such as
            "smolvlm". By default SmolVLM2, which is downloaded once.
        checkpoint: "best", "latest" or a step.
        overrides: Fields to set, such as `{"decode.beam_size": 4}`.
    """
    assembly = Assembly.open(DEFAULT_MODEL if model is None else model, overrides, "caption")
    return Captioner(assembly, checkpoint, _finds_events(assembly, overrides))


def _finds_events(assembly: Assembly, overrides: Overrides) -> bool:
    """By default. Other trained models keep their windows, as does one whose window was set."""
    if "decode.window" in flatten_dict(dict(overrides or {}), sep="."):
        return False
    as_it_comes = not assembly.family.parts.provenance.trained
    usual_window = assembly.settings.decode.window == DecodeSettings().window
    return bool(assembly.finder) or (as_it_comes and usual_window)


@dataclass(frozen=True, eq=False)
class Request:
    """One file or array, and how to cut it into spans."""

    path: Path  # With an array, this only names it.
    array: np.ndarray | None
    fps: float
    window: float
    listed: SegmentsFile | None
    auto: bool  # Whether its events are to be found.

    def placed(self, caption: Caption) -> Caption:
        if self.array is not None:
            return caption
        return placed(caption, _whereabouts(self).place(caption.start, caption.end))


@functools.lru_cache(1)  # Files come one after another, and a log may have a fix for each frame.
def _whereabouts(request: Request) -> Whereabouts:
    return whereabouts(request.path)


@dataclass(frozen=True)
class Window:
    span: Span
    blank: bool


Context = Float[np.ndarray, "tokens width"]
WindowArrays = Iterator[tuple[Window, np.ndarray]]  # Each window with its clip, or its context.
Outcomes = list[tuple[Request, Window | InputError]]


class Captioner:
    def __init__(self, assembly: Assembly, checkpoint: str | int, auto: bool = False) -> None:
        """`auto` says whether events are found when a call asks for nothing else."""
        self._assembly, self._inputs = assembly, assembly.family.parts.inputs
        self._auto = auto
        _, self._variables = assembly.restore(checkpoint)

    def caption(
        self,
        paths: Sources,
        *,
        window: float | None = None,
        segments: Any = None,
        fps: float = 30.0,
    ) -> list[Caption]:
        """Captions videos, photos and folders, or features for a model that was trained on them.

        Args:
            paths: One path or array, or several. An array holds RGB frames as uint8, in the shape
                (frames, height, width, 3) or for a photo (height, width, 3); or rows of features.
            window: About how many seconds each caption covers; 0 for the whole file. Neighbours
                with the same caption are merged.
            segments: Events to caption instead: `[(start, end), ...]`, a JSON file of them, or
                "auto" to find them. With neither argument, a model that needs no training or has
                a localiser finds the events, and any other takes its `decode.window`.
            fps: The frame rate of arrays.
        """
        return list(self.stream(paths, window=window, segments=segments, fps=fps))

    def stream(
        self,
        paths: Sources,
        *,
        window: float | None = None,
        segments: Any = None,
        fps: float = 30.0,
        on_error: Callable[[InputError], object] | None = None,
    ) -> Iterator[Caption]:
        """As `caption`, but gives each as soon as it is known.

        `on_error` takes the error of a file that cannot be read, and the other files go on.
        """
        with own_errors():
            described = self._describe(self._requests(paths, window, segments, fps), 1)
            for request, results in itertools.groupby(described, lambda pair: pair[0]):
                captions = (_or_raise(result)[0] for _, result in results)
                merged = captions if request.listed or request.auto else merge_repeats(captions)
                try:
                    yield from map(request.placed, merged)
                except MediaError as error:
                    if not on_error:
                        raise
                    on_error(error)

    @own_errors()
    def candidates(
        self,
        paths: Sources,
        *,
        count: int = 5,
        window: float | None = None,
        segments: Any = None,
        fps: float = 30.0,
    ) -> list[list[Caption]]:
        """For each window or segment, up to `count` different captions, the best first.

        They are the best of a beam search with at least `count` beams, or with `decode.consensus`
        the samples that agree most with the others. The other arguments are those of `caption`.
        """
        whole = isinstance(count, Integral)
        refuse_if(not whole or count < 1, f"count must be 1 or more, not {count!r}.")
        refuse_if(count > MOST_BEAMS, f"count is {count:,}, and the limit is {MOST_BEAMS:,}.")
        requests = self._requests(paths, window, segments, fps)
        described = self._describe(requests, int(count))
        return [[*map(request.placed, _or_raise(result))] for request, result in described]

    @own_errors()
    def features(
        self,
        paths: Sources,
        *,
        window: float | None = None,
        segments: Any = None,
        fps: float = 30.0,
    ) -> Float[np.ndarray, "spans tokens width"]:
        """For each window or segment, the vectors that the encoder hands to the decoder.

        The arguments are those of `caption`.
        """
        contexts = []
        for outcomes, encoded in self._batches(self._requests(paths, window, segments, fps)):
            for _, outcome in outcomes:
                _or_raise(outcome)
            contexts += encoded
        return np.stack(contexts).astype(np.float32)

    @own_errors()
    def find(self, paths: str | Path | Sequence[str | Path]) -> list[Path]:
        """The files that `caption` would read: each folder gives those under it."""
        return self._inputs.find([Path(path).expanduser() for path in _as_list(paths)])

    def _requests(
        self, paths: Sources, window: float | None, segments: Any, fps: float
    ) -> list[Request]:
        asked = isinstance(segments, str) and segments == AUTO
        auto = asked or (self._auto and window is None and segments is None)
        window = self._assembly.settings.decode.window if window is None else window
        numbers = isinstance(window, Real) and isinstance(fps, Real)
        refuse_if(not numbers, f"window and fps must be numbers, not {window!r} and {fps!r}.")
        check_window(window)
        refuse_if(not LEAST_FPS <= fps < math.inf, f"fps must be at least {LEAST_FPS}, not {fps}.")
        listed = None if auto or segments is None else SegmentsFile(segments)
        sources = _as_list(paths)
        found: list[tuple[Path, np.ndarray | None]] = []
        if not any(map(_is_array, sources)):  # Then one folder of several may be empty.
            found = [(path, None) for path in self.find(sources)]
        else:
            for number, source in enumerate(sources):
                if _is_array(source):
                    found.append((Path(f"array {number}"), np.asarray(source)))
                else:
                    found += [(path, None) for path in self.find(source)]
        return [Request(path, array, fps, window, listed, auto) for path, array in found]

    def _batches(self, requests: list[Request]) -> Iterator[tuple[Outcomes, list[Context]]]:
        """Yields the windows and errors of all files in batches, with the windows' contexts."""
        across_files = self._assembly.family.batches_across_files
        stream = _errors_in_turn(self._read if across_files else self._encode, requests)
        for count in window_counts(self._assembly.predictor.shards):
            outcomes: Outcomes = []
            arrays = _arrays(itertools.islice(stream, count), outcomes)
            contexts = list(self._encode_clips(arrays) if across_files else arrays)
            if not outcomes:
                return
            yield outcomes, contexts

    def _read(self, request: Request) -> WindowArrays:
        """Yields a file's windows with their clips, which no model has seen yet."""
        with self._open(request) as (footage, groups):
            for spans in groups:
                with contextlib.closing(self._inputs.read_clips(footage, spans)) as clips:
                    for span, clip in zip(spans, clips, strict=True):
                        yield Window(span, self._inputs.is_blank(footage, span)), clip

    def _encode_clips(self, clips: Iterable[np.ndarray]) -> Iterator[Context]:
        predictor, features = self._assembly.predictor, self._inputs.encode_clips(clips)
        for inputs, places in fixed_batches(features, clips_per_device(), predictor.shards):
            contexts, _ = predictor.encode(self._variables, inputs)
            yield from contexts[places]

    def _encode(self, request: Request) -> WindowArrays:
        """Yields a file's windows with their contexts, handing the encoder's carry on."""
        family, predictor = self._assembly.family, self._assembly.predictor
        with self._open(request) as (footage, groups):
            carry = family.first_carry(predictor.shards)
            for spans in groups:
                waiting = iter(spans)
                with contextlib.closing(family.stream(footage, spans, predictor.shards)) as batches:
                    for inputs, places in batches:
                        contexts, carry = predictor.encode(self._variables, inputs, carry)
                        for place, span in zip(places, waiting, strict=False):
                            blank = self._inputs.is_blank(footage, span)
                            yield Window(span, blank), contexts[place]

    @contextlib.contextmanager
    def _open(self, request: Request) -> Iterator[tuple[Any, Iterator[list[Span]]]]:
        """Gives the footage, and its spans in groups."""
        segments = request.listed.of(request.path) if request.listed else None
        stated = segments.duration if segments else None
        with (
            self._inputs.open(request.path, request.array, request.fps, stated) as footage,
            contextlib.closing(self._spans(request, footage, segments)) as groups,
        ):
            yield footage, groups

    def _spans(
        self, request: Request, footage: Any, segments: Segments | None
    ) -> Generator[list[Span], None, None]:
        """In groups, so that the first events are captioned before the last are found."""
        inputs, finder, variables = self._inputs, self._assembly.finder, self._variables
        if segments and segments.spans:
            yield segments.within(footage.duration, request.path)
        elif not (segments or request.auto):
            yield windows(footage.duration, request.window)
        elif finder:
            for rows, span in finder.divide(
                variables, inputs.count_rows(footage), footage.duration
            ):
                yield from finder.events(variables, [Stretch(inputs.hold(footage, rows), *span)])
        else:
            # A second opening, since one decoder cannot be at two places in a video.
            with inputs.open(request.path, request.array, request.fps, footage.duration) as again:
                found = inputs.changes(again, self._assembly.settings.decode.longest_event)
                with damage_last(found) as readable:
                    yield from in_batches(readable)

    def _describe(
        self, requests: list[Request], count: int
    ) -> Iterator[tuple[Request, list[Caption] | InputError]]:
        for outcomes, contexts in self._batches(requests):
            ranked = self._assembly.predictor.describe(self._variables, contexts, count)
            for request, window in outcomes:
                if isinstance(window, InputError):
                    yield request, window
                    continue
                said, (start, end) = next(ranked), window.span
                where = str(request.path), round(start, 3), round(end, 3)
                yield (
                    request,
                    [Caption(*where, *one) for one in ([BLANK] if window.blank else said)],
                )


def _errors_in_turn(
    read: Callable[[Request], Iterator[T]], requests: list[Request]
) -> Iterator[tuple[Request, T | InputError]]:
    """An error waits its turn, so that the windows before it are still described."""
    for request in requests:
        try:
            yield from ((request, result) for result in read(request))
        except InputError as error:
            yield request, error


def _arrays(
    results: Iterable[tuple[Request, tuple[Window, np.ndarray] | InputError]], outcomes: Outcomes
) -> Iterator[np.ndarray]:
    """Yields the arrays one by one, so that none is kept, and appends all else to `outcomes`."""
    for request, result in results:
        if isinstance(result, InputError):
            outcomes.append((request, result))
        else:
            window, array = result
            outcomes.append((request, window))
            yield array


def in_batches(items: Iterable[T]) -> Iterator[list[T]]:
    """The first is small, so that the first captions come soon."""
    stream, counts = iter(items), window_counts(shards=1)
    while batch := list(itertools.islice(stream, next(counts))):
        yield batch


def _or_raise(result: T | InputError) -> T:
    if isinstance(result, InputError):
        raise result
    return result


def _as_list(paths: Any) -> list[Any]:
    several = isinstance(paths, Iterable) and not isinstance(paths, str) and not _is_array(paths)
    sources = list(paths) if several else [paths]
    for source in sources:
        if not (isinstance(source, str | os.PathLike) or _is_array(source)):
            raise InputError(f"Give paths or NumPy arrays to caption, not {type(source).__name__}.")
    return sources


def _is_array(source: object) -> bool:
    return hasattr(source, "__array__") or hasattr(source, "__array_interface__")


def merge_repeats(captions: Iterable[Caption]) -> Iterator[Caption]:
    """What was said before a damaged place is given before the error."""
    with damage_last(captions) as readable:
        for _, group in itertools.groupby(readable, lambda caption: caption.caption):
            run = list(group)
            yield replace(run[0], end=run[-1].end, logprob=statistics.fmean(c.logprob for c in run))
