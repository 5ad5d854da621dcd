"""The reader of the pipeline that answers questions about each event."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8

from capera_jax.config.settings import DEFAULT_SIGLIP
from capera_jax.errors import InputError
from capera_jax.inference.answers.evidence import EncodedEvent, EvidenceModel
from capera_jax.inference.answers.motion import EVEN, LIKELY, describe_motion
from capera_jax.inference.answers.questions import Kind, Question, understand
from capera_jax.inference.answers.verdicts import (
    UNSURE,
    Answers,
    SeenEvent,
    measured_probability,
    verdict,
)
from capera_jax.inference.caption_reader import CaptionReader, CaptionSample
from capera_jax.inference.embedder import Embedder
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.pipeline import EventFinder, Job
from capera_jax.inference.predictor import Context, Hypothesis
from capera_jax.media.motion.events import close_up, is_frozen, motion_of
from capera_jax.media.motion.records import Motion, Mover
from capera_jax.media.spans import Span
from capera_jax.media.stream import FrameRequest, FrameStream, requests
from capera_jax.media.video import clip_times
from capera_jax.models.siglip.weights import fetch_tokenizer
from capera_jax.storage.cache import Cache

# SigLIP sees a frame from each part of an event, and the clearest movers up close. Each further
# picture costs time, and is one more chance of a false yes.
FRAME_SECONDS, MOST_FRAMES, MOST_CLOSE_UPS = 3.0, 10, 3
TOO_HARD = (
    'The models can neither count nor judge "this but not that", so such a question always gets '
    "`%s` Ask whether one thing is there."
)
UNMEASURED = Hypothesis(UNSURE, math.log(EVEN))
log = logging.getLogger(__name__)


class AnswerSample(NamedTuple):
    """An event's clip for the language model, its pictures for SigLIP, and its motion."""

    clip: CaptionSample
    frames: list[UInt8[np.ndarray, "size size 3"]]
    close_ups: list[UInt8[np.ndarray, "size size 3"]]
    motion: Motion | None
    is_frozen: bool

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        return self.clip.nbytes + sum(one.nbytes for one in self.frames + self.close_ups)


@dataclass(frozen=True, eq=False)
class AnswerReader:
    """Gives each event a reply to each prompt, in their order. Each tower sees the event once."""

    askers: Sequence[CaptionReader]  # There is one for each prompt.
    questions: Sequence[Question]
    model: EvidenceModel

    @property
    def loaded(self) -> LoadedModel:
        """The video-language model."""
        return self._clips.loaded

    @property
    def batch_sizes(self) -> tuple[int, int]:
        """How many events it wants in its first batch, and in each later one."""
        return self._clips.batch_sizes

    @property
    def found_events(self) -> EventFinder:
        """The model's own way to find events."""
        return self._clips.found_events

    def job(self, *arguments: Any) -> Job:
        """Returns the job of answering for a file. It takes what `CaptionReader.job` takes."""
        return replace(self._clips.job(*arguments), readers=[self])

    def frames(self, video: FrameStream, span: Span) -> Iterator[FrameRequest]:
        """Yields the frames that `sample` will ask for, but for close-ups."""
        yield from self._clips.frames(video, span)
        if embedder := self.model.embedder:
            yield from requests(_times(span), embedder.size, embedder.resample)

    def sample(self, video: FrameStream, span: Span) -> AnswerSample:
        """Measures an event, and reads its pictures."""
        motion = motion_of(video, span) if video.duration else None
        frozen = motion is not None and is_frozen(video, span)
        clip = self._clips.sample(video, span)
        if not (embedder := self.model.embedder):
            return AnswerSample(clip, [], [], motion, frozen)
        frames = list(video.frames(_times(span), embedder.size, embedder.resample))
        movers = motion.movers[:MOST_CLOSE_UPS] if motion else ()
        close_ups = [close_up(video, one, embedder.size, embedder.resample) for one in movers]
        return AnswerSample(clip, frames, close_ups, motion, frozen)

    def analyse(self, samples: Sequence[AnswerSample]) -> list[list[Hypothesis]]:
        """Returns each event's replies."""
        clips = [sample.clip for sample in samples]
        needs_tower = any(one.things or one.kind is Kind.OPEN for one in self.questions)
        contexts = self._clips.contexts(clips) if needs_tower else []
        answers = Answers(self.model, list(map(self.see, samples, contexts)))
        columns = []
        for asker, question in zip(self.askers, self.questions, strict=True):
            if question.kind is Kind.OPEN:
                columns.append([best for best, *_ in asker.describe(clips, contexts)])
            elif question.kind is Kind.OPEN_MOTION and question.things:
                named = partial(answers.named_movers, question)
                columns.append([_described(question, e.motion, named(e)) for e in answers.events])
            elif question.things:
                columns.append(list(map(verdict, answers.probabilities(question))))
            else:
                columns.append([_measured_reply(question, sample) for sample in samples])
        return [list(row) for row in zip(*columns, strict=True)]

    def see(self, sample: AnswerSample, context: Context) -> SeenEvent:
        """Returns an event as `Answers` takes it, given the video-language model's context."""
        pixels = sample.clip.array
        distinct = [True, *(pixels[1:] != pixels[:-1]).any(axis=(1, 2, 3))]
        tokens = context.reshape(len(pixels), -1, context.shape[-1])[distinct]
        embedder = self.model.embedder
        regions = embedder.regions(sample.frames + sample.close_ups) if embedder else None
        close_ups = None if regions is None else regions[len(sample.frames) :]
        return SeenEvent(
            pixels, EncodedEvent(tokens, regions), close_ups, sample.motion, sample.is_frozen
        )

    @property
    def _clips(self) -> CaptionReader:
        return self.askers[0]


def reader_for(
    captioner: CaptionReader,
    prompts: Sequence[str] = (),
    embedder: Callable[[], Embedder | None] | None = None,
) -> CaptionReader | AnswerReader:
    """Returns the reader of these prompts, or without any that of the model's `vlm.prompt`.

    An event's result begins with the reply to each prompt. `embedder` is called only if a question
    needs SigLIP, and by default opens the one that `vlm.siglip` names.
    """
    loaded = captioner.loaded
    if not (prompts or loaded.settings.vlm.enabled):
        return captioner
    askers = [captioner.asked(prompt) for prompt in prompts] or [captioner]
    questions = [_understood(one, loaded) for one in prompts or [loaded.settings.vlm.prompt]]
    if len(questions) == 1 and questions[0].kind is Kind.OPEN:
        return askers[0]
    for question in questions:
        if question.kind is Kind.COUNT or question.is_too_hard:
            log.warning(TOO_HARD, UNSURE)
        if question.asks_more:
            log.warning("Only a prompt's first question is answered. Give each its own prompt.")
    siglip = None
    if any(question.things for question in questions):
        siglip = embedder() if embedder else configured_embedder(loaded)
        is_trained = loaded.family.components.provenance.trained
        if is_trained and not (loaded.settings.vlm.lora_rank and loaded.settings.encoder.frozen):
            log.warning("This model's own weights were fine-tuned, so probabilities may be off.")
    return AnswerReader(askers, questions, EvidenceModel(loaded, captioner.variables, siglip))


def configured_embedder(loaded: LoadedModel) -> Embedder | None:
    """Opens the SigLIP that `vlm.siglip` names. Offline, the model answers without the default."""
    if not (weights := loaded.settings.vlm.siglip):
        return None
    try:
        embedder = Embedder(
            weights, Cache(loaded.family.components.cache_dir), loaded.settings.dtype
        )
        fetch_tokenizer(embedder.weights)
    except InputError as error:
        if weights != DEFAULT_SIGLIP:
            raise
        log.warning("%s\nThe language model answers alone, and is more often unsure.", error)
        return None
    return embedder


def _understood(prompt: str, loaded: LoadedModel) -> Question:
    """A fine-tuned model replies in its own words to the prompt that it was trained on."""
    if not loaded.family.components.provenance.trained:
        return understand(prompt)
    folder = loaded.workdir  # Its settings lack any override. It may be gone since it was loaded.
    learnt = folder.read().settings if folder and folder.record.exists() else loaded.settings
    return Question(Kind.OPEN) if prompt.strip() == learnt.vlm.prompt else understand(prompt)


def _measured_reply(question: Question, sample: AnswerSample) -> Hypothesis:
    motion = sample.motion
    if question.kind is Kind.MOTION:
        return verdict(measured_probability(question, motion, sample.is_frozen))
    if question.kind is Kind.COUNT:
        return UNMEASURED
    return _described(question, motion, motion.movers if motion else ())


def _described(question: Question, motion: Motion | None, movers: Sequence[Mover]) -> Hypothesis:
    text = motion and describe_motion(question, motion, movers)
    return Hypothesis(text, math.log(LIKELY)) if text else UNMEASURED


def _times(span: Span) -> list[float]:
    count = math.ceil((span[1] - span[0]) / FRAME_SECONDS)
    return clip_times(*span, min(max(count, 1), MOST_FRAMES))
