"""A captioning model as a reader of the pipeline."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from capera_jax.families.inputs import VideoInputs
from capera_jax.families.videos import VideoFamily
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.mover_names import name_movers
from capera_jax.inference.pipeline import EventFinder, Job
from capera_jax.inference.predictor import Context, Hypothesis
from capera_jax.inference.row_encoder import RowEncoder
from capera_jax.inference.sources import FeatureSource, VideoSource
from capera_jax.media.frame_choice import look_alike, representative_times
from capera_jax.media.motion.events import appearance_of, motion_of
from capera_jax.media.motion.records import Mover
from capera_jax.media.spans import Span
from capera_jax.media.stream import FrameRequest, FrameStream
from capera_jax.media.video import clip_times
from capera_jax.models.language_model import Timing
from capera_jax.models.replies import Replies
from capera_jax.nn.variables import Variables
from capera_jax.parallel.batching import clips_per_device, fixed_batches, window_sizes
from capera_jax.text.movers import with_motion

BLANK = Hypothesis("[blank footage]", 0.0)  # This takes the place of what the model would invent.


class CaptionSample(NamedTuple):
    """An event's clip, or its context if the encoder goes through whole videos."""

    array: np.ndarray
    is_blank: bool
    timing: Timing
    mover: Mover | None = None  # The caption is to say where this goes, if its close-up is named.
    close_up: np.ndarray | None = None

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        return self.array.nbytes + (0 if self.close_up is None else self.close_up.nbytes)


@dataclass(frozen=True, eq=False)
class CaptionReader:
    """Gives each event its `count` best captions, or with a count of 0 the encoder's context."""

    loaded: LoadedModel
    variables: Variables
    count: int = 1
    replies: Replies | None = None  # They are those to another prompt than the config's.

    def asked(self, prompt: str) -> Self:
        """Returns a reader for another prompt, which shares the weights and the programs."""
        return replace(self, replies=self.loaded.replies_to(prompt))

    @cached_property
    def source(self) -> Any:
        """The `VideoSource` or `FeatureSource` that opens this model's files."""
        inputs = self.loaded.family.components.inputs
        if isinstance(inputs, VideoInputs):
            return VideoSource(inputs, self.loaded.settings.decode.frame_folders)
        return FeatureSource(inputs)

    @property
    def batch_sizes(self) -> tuple[int, int]:
        """How many events it wants in its first batch, and in each later one."""
        return window_sizes(self.loaded.predictor.shards)

    @property
    def found_events(self) -> EventFinder:
        """The model's own way to find events: its localiser, or else changes in the footage."""
        if self.loaded.finder:
            return self._rows.localise
        return self.source.at_changes(self.loaded.settings.decode.longest_event)

    def job(
        self,
        path: Path,
        finder: EventFinder,
        array: np.ndarray | None = None,
        fps: float = 30.0,
        duration: float | None = None,
    ) -> Job:
        """Returns the job of captioning a file, or an array that `path` only names."""
        runs_models = self._reads_rows or finder == self._rows.localise
        open_footage = partial(self.source.open, path, array, fps, duration)
        return Job(path, open_footage, finder, [self], {}, runs_models, is_array=array is not None)

    def frames(self, footage: Any, span: Span) -> Iterable[FrameRequest]:
        """Returns the frames that `sample` will ask for."""
        return (
            self._rows.frames(footage, span) if self._reads_rows else self.source.clip_frames(span)
        )

    def sample(self, footage: Any, span: Span) -> CaptionSample:
        """Reads an event's clip. A model with a memory must encode its events here, in order."""
        # A trained model has learnt from even frames and the nominal length, and a photo has none.
        if self.count and footage.duration and not self.loaded.family.components.provenance.trained:
            return self._sample_by_content(footage, span)
        read = self._rows.encode if self._reads_rows else self.source.clip
        timing = Timing.even(self.loaded.settings.data.frames)
        return CaptionSample(read(footage, span), self.source.is_blank(footage, span), timing)

    def _sample_by_content(self, video: FrameStream, span: Span) -> CaptionSample:
        """Reads the frames that stand best for an event, and a close-up of its clearest mover."""
        even = clip_times(*span, self.loaded.settings.data.frames)
        appearance = appearance_of(video, span)
        times = representative_times(even, *appearance)
        mover = next(iter(motion_of(video, span).movers), None) if self._writes_captions else None
        if mover and times == even:  # The view stays alike, so the close-up takes a frame's place.
            times = [min(even, key=lambda time: abs(time - mover.time))] * len(even)
        # A repeated frame is encoded once. A question may be about a detail, so it gets them all.
        is_one_enough = self._writes_captions and look_alike(times, *appearance)
        shown = [times[len(times) // 2]] * len(times) if is_one_enough else times
        clip, (start, end) = self.source.frames_at(video, shown), span
        timing = Timing(end - start, [time - start for time in times])
        close_up = mover and self.source.close_up(video, mover)
        return CaptionSample(clip, self.source.is_blank(video, span), timing, mover, close_up)

    def contexts(self, samples: Sequence[CaptionSample]) -> list[Context]:
        """Returns what the encoder hands to the decoder for each sample."""
        arrays = [sample.array for sample in samples]
        return arrays if self._reads_rows else list(self._encode_clips(arrays))

    def describe(
        self, samples: Sequence[CaptionSample], contexts: Sequence[Context]
    ) -> list[list[Hypothesis]]:
        """Returns the captions of samples that have been encoded, the best first."""
        replies, prompts = self._vocabulary, []
        if isinstance(replies, Replies):
            question, opening = replies.question, replies.opening
            prompts = [replies.prompt_for(sample.timing, question, opening) for sample in samples]
        describe = self.loaded.predictor.describe
        ranked = describe(self.variables, contexts, self.count, prompts, replies.decode)
        return [[BLANK] if s.is_blank else best for s, best in zip(samples, ranked, strict=True)]

    def analyse(self, samples: Sequence[CaptionSample]) -> Sequence[list[Hypothesis] | Context]:
        """Returns each event's captions, the best first."""
        contexts = self.contexts(samples)
        if not self.count:
            return contexts
        return self._with_motion(samples, self.describe(samples, contexts))

    def _with_motion(
        self, samples: Sequence[CaptionSample], ranked: list[list[Hypothesis]]
    ) -> list[list[Hypothesis]]:
        """Adds to the captions what moves and which way, wherever the model can name it."""
        moving = {row: sample for row, sample in enumerate(samples) if sample.mover}
        frames = self.loaded.settings.data.frames
        encoded = self._encode_clips(s.close_up for s in samples if s.close_up is not None)
        close_ups = [np.split(tokens, frames)[0] for tokens in encoded]
        names = name_movers(self.loaded.predictor, self.variables, self._vocabulary, close_ups)
        for (row, sample), name in zip(moving.items(), names, strict=True):
            if name and sample.mover and not sample.is_blank:
                way = sample.mover.direction
                ranked[row] = [h._replace(text=with_motion(h.text, name, way)) for h in ranked[row]]
        return ranked

    @property
    def _vocabulary(self) -> Any:
        return self.replies or self.loaded.vocabulary

    @property
    def _writes_captions(self) -> bool:
        """Whether the replies are captions that we begin, and so may also finish."""
        return isinstance(self._vocabulary, Replies) and bool(self._vocabulary.opening)

    @property
    def _reads_rows(self) -> bool:
        return isinstance(self.loaded.family, VideoFamily)

    @cached_property
    def _rows(self) -> RowEncoder:
        return RowEncoder(self.loaded, self.variables, self.source)

    def _encode_clips(self, clips: Iterable[np.ndarray]) -> Iterator[Context]:
        predictor, features = self.loaded.predictor, self.source.encode_clips(clips)
        for inputs, places in fixed_batches(features, clips_per_device(), predictor.shards):
            contexts, _ = predictor.encode(self.variables, inputs)
            yield from contexts[places]
