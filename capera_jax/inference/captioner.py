"""The public captioner, which turns its arguments into jobs for the pipeline."""

import contextlib
import functools
import itertools
import logging
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from capera_jax.config.config_files import DEFAULT_MODEL
from capera_jax.config.reading import Overrides, flat_overrides
from capera_jax.config.settings import LEAST_FPS, MOST_BEAMS, DecodeSettings, check_window
from capera_jax.errors import InputError, MediaError, refuse_if, translate_errors
from capera_jax.inference import events, pipeline
from capera_jax.inference.answers.reader import configured_embedder, reader_for
from capera_jax.inference.caption_jobs import Reader, as_caption, listed_job, placer, until_error
from capera_jax.inference.caption_reader import CaptionReader
from capera_jax.inference.captions import Caption, merge_repeats
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.motion_reader import MOTION
from capera_jax.inference.opening import open_model
from capera_jax.inference.pipeline import AnalysedEvent, Job
from capera_jax.inference.segments import SegmentsFile
from capera_jax.inference.sources import VideoSource
from capera_jax.media.survey import Found
from capera_jax.storage.files import expanded

Sources = str | Path | np.ndarray | Sequence[str | Path | np.ndarray]
# This is a path, the array that it only names, and why it cannot be read.
_Input = tuple[Path, np.ndarray | None, str | None]
AUTO = "auto"
log = logging.getLogger(__name__)


@translate_errors()
def load(
    model: str | Path | None = None, *, checkpoint: str | int = "best", overrides: Overrides = None
) -> "Captioner":
    """Returns a model that is ready to caption.

    Args:
        model: An export, a workdir, or the config of a model that needs no training, such as
            "smolvlm". By default SmolVLM2, which is downloaded once.
        checkpoint: "best", "latest" or a step.
        overrides: Fields to set, such as `{"decode.beam_size": 4}`.
    """
    loaded = open_model(DEFAULT_MODEL if model is None else model, overrides, "caption")
    return Captioner(loaded, checkpoint, _finds_events(loaded, overrides))


def _finds_events(loaded: LoadedModel, overrides: Overrides) -> bool:
    """Returns whether a call that names no window and no segments has its events found.

    A model that was trained on clips knows motion only at their length, so it takes windows.
    """
    if "decode.window" in flat_overrides(overrides):
        return False
    is_untrained = not loaded.family.components.provenance.trained
    has_usual_window = loaded.settings.decode.window == DecodeSettings().window
    return bool(loaded.finder) or (is_untrained and has_usual_window)


class Captioner:
    """A loaded model. `capera_jax.load` makes one."""

    def __init__(self, loaded: LoadedModel, checkpoint: str | int, auto: bool = False) -> None:
        """`auto` says whether events are found when a call names no window and no segments."""
        _, variables = loaded.restore(checkpoint)
        self._reader, self._finds_events = CaptionReader(loaded, variables), auto
        self._embedder = functools.cache(functools.partial(configured_embedder, loaded))

    def caption(
        self,
        paths: Sources,
        *,
        window: float | None = None,
        segments: Any = None,
        fps: float = 30.0,
        prompt: str | Sequence[str] | None = None,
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
            prompt: What to ask a video-language model about each event, in place of its config's.
                A list gives a row for each of its prompts, which the row's `prompt` names.
        """
        return list(self.stream(paths, window=window, segments=segments, fps=fps, prompt=prompt))

    def stream(
        self,
        paths: Sources,
        *,
        window: float | None = None,
        segments: Any = None,
        fps: float = 30.0,
        prompt: str | Sequence[str] | None = None,
        on_error: Callable[[InputError], object] | None = None,
    ) -> Iterator[Caption]:
        """Does what `caption` does, but yields each caption as soon as it is known.

        `on_error` takes the error of a file that cannot be read, and the other files go on.
        """
        with translate_errors(), contextlib.ExitStack() as stack:
            are_windows = segments is None and not (self._finds_events and window is None)
            listed = _listed_prompts(prompt)
            names: Sequence[str | None] = [*listed] or [None]
            prompts: Any = listed or ([] if prompt is None else [prompt])
            reader = reader_for(self._reader, prompts, self._embedder)
            files = stack.enter_context(
                contextlib.closing(self._analyse(reader, paths, window, segments, fps))
            )
            for job, outcomes in files:
                captions = (
                    as_caption(event, reply, name)
                    for event in outcomes
                    for reply, name in zip(event.results[reader], names, strict=False)
                )
                merged = merge_repeats(captions) if are_windows else captions
                try:
                    yield from map(placer(job), merged)
                except MediaError as error:
                    if not on_error:
                        raise
                    on_error(error)

    @translate_errors()
    def candidates(
        self,
        paths: Sources,
        *,
        count: int = 5,
        window: float | None = None,
        segments: Any = None,
        fps: float = 30.0,
    ) -> list[list[Caption]]:
        """Returns up to `count` different captions for each window or segment, the best first.

        They are the best of a beam search with at least `count` beams, or with `decode.consensus`
        the samples that agree most with the others. The other arguments are those of `caption`.
        """
        whole = isinstance(count, Integral)
        refuse_if(not whole or count < 1, f"count must be 1 or more, not {count!r}.")
        refuse_if(count > MOST_BEAMS, f"count is {count:,}, and the limit is {MOST_BEAMS:,}.")
        reader, found = reader_for(replace(self._reader, count=int(count)), (), self._embedder), []
        for job, outcomes in self._analyse(reader, paths, window, segments, fps):
            place = placer(job)
            for event in outcomes:
                found.append([place(as_caption(event, one)) for one in event.results[reader]])
        return found

    @translate_errors()
    def features(
        self,
        paths: Sources,
        *,
        window: float | None = None,
        segments: Any = None,
        fps: float = 30.0,
    ) -> Float[np.ndarray, "spans tokens width"]:
        """Returns, for each window or segment, the vectors that the encoder hands to the decoder.

        The arguments are those of `caption`.
        """
        reader = replace(self._reader, count=0)
        files = self._analyse(reader, paths, window, segments, fps, motion=False)
        contexts = [event.results[reader] for _, outcomes in files for event in outcomes]
        return np.stack(contexts).astype(np.float32)

    @translate_errors()
    def find(self, paths: str | Path | Sequence[str | Path]) -> Found:
        """Returns a list of the files that `caption` would read. A folder gives those under it.

        Any folder that cannot be read comes last, and fails in its turn as a bad file does.
        """
        found = self._reader.source.find([expanded(path) for path in _as_list(paths)])
        found += found.unreadable
        return found

    def _analyse(
        self,
        reader: Reader,
        paths: Sources,
        window: float | None,
        segments: Any,
        fps: float,
        motion: bool = True,
    ) -> Generator[tuple[Job, Iterator[AnalysedEvent]], None, None]:
        """Yields each file's job with its events. They end with the file's error, if any."""
        is_auto = isinstance(segments, str) and segments == AUTO
        is_auto |= self._finds_events and window is None and segments is None
        window = reader.loaded.settings.decode.window if window is None else window
        are_numbers = isinstance(window, Real) and isinstance(fps, Real)
        refuse_if(not are_numbers, f"window and fps must be numbers, not {window!r} and {fps!r}.")
        check_window(window)
        refuse_if(not LEAST_FPS <= fps < math.inf, f"fps must be at least {LEAST_FPS}, not {fps}.")
        listed = None if is_auto or segments is None else SegmentsFile(segments)
        finder = reader.found_events if is_auto else events.in_windows(window)

        def job_of(path: Path, array: np.ndarray | None, problem: str | None) -> Job:
            if problem:
                return pipeline.failed_job(path, MediaError(f"{path}: {problem}"))
            if listed:
                return listed_job(reader, listed, path, array, fps)
            return reader.job(path, finder, array, fps)

        jobs = itertools.starmap(job_of, self._inputs(paths))
        has_motion = motion and isinstance(self._reader.source, VideoSource)
        readers: list[pipeline.Reader] = [MOTION, reader] if has_motion else [reader]
        analysed = pipeline.analyse(replace(job, readers=readers) for job in jobs)
        with contextlib.closing(analysed) as items:
            for job, own in itertools.groupby(items, lambda item: item.job):
                yield job, until_error(own)

    def _inputs(self, paths: Sources) -> list[_Input]:
        sources = _as_list(paths)
        if not any(map(_is_array, sources)):  # Then one folder of several may be empty.
            return self._files(paths if isinstance(paths, Found) else sources)
        inputs: list[_Input] = []
        for number, source in enumerate(sources):
            if _is_array(source):
                inputs.append((Path(f"array {number}"), np.asarray(source), None))
            else:
                inputs += self._files([source])
        return inputs

    def _files(self, paths: list[Any]) -> list[_Input]:
        """Finds the files and logs what is left out, unless the caller has found them already."""
        found = paths if isinstance(paths, Found) else self.find(paths)
        if found is not paths and (not_read := found.not_read(len(found.unreadable))):
            log.info("%s", not_read)
        return [(path, None, found.unreadable.get(path)) for path in found]


def _listed_prompts(prompt: object) -> list[str]:
    """Returns the distinct prompts of a list, and nothing if the argument is not one."""
    if not isinstance(prompt, list | tuple):
        return []
    is_text = prompt and all(isinstance(one, str) for one in prompt)
    refuse_if(not is_text, f"A list of prompts must hold one text or more, not {prompt!r}.")
    return list(dict.fromkeys(prompt))


def _as_list(paths: Any) -> list[Any]:
    several = isinstance(paths, Iterable) and not isinstance(paths, str) and not _is_array(paths)
    sources = list(paths) if several else [paths]
    for source in sources:
        if not (isinstance(source, str | os.PathLike) or _is_array(source)):
            raise InputError(f"Give paths or NumPy arrays to caption, not {type(source).__name__}.")
    return sources


def _is_array(source: object) -> bool:
    return hasattr(source, "__array__") or hasattr(source, "__array_interface__")
