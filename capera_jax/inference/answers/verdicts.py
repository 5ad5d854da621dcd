"""Decides the answers to yes-or-no questions, and when the answer must be `Unsure.`"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from capera_jax.inference.answers import visibility
from capera_jax.inference.answers.evidence import (
    SIGLIP_ALONE,
    EncodedEvent,
    Evidence,
    EvidenceModel,
    Regions,
)
from capera_jax.inference.answers.motion import (
    EVEN,
    camera_probability,
    mover_probability,
)
from capera_jax.inference.answers.questions import Kind, Question, is_about_camera
from capera_jax.inference.answers.words import PEOPLE, has
from capera_jax.inference.predictor import Hypothesis
from capera_jax.media.motion.records import Motion, Mover

YES, NO, UNSURE = "Yes.", "No.", "Unsure."
SURE = 0.65  # An answer that is less probable than this is little better than a coin.
THERMAL, AERIAL = "a thermal image", "an aerial view"
Probabilities = Float[np.ndarray, " events"]


class SeenEvent(NamedTuple):
    """All that is known of an event before any question is put."""

    pixels: UInt8[np.ndarray, "frames size size 3"]
    encoded: EncodedEvent
    close_ups: Regions | None  # They show the first movers.
    motion: Motion | None
    is_frozen: bool


def verdict(probability: float) -> Hypothesis:
    """Returns the answer that has this probability of yes."""
    probability = round(float(probability), 3)
    text = YES if probability >= SURE else NO if probability <= 1 - SURE else UNSURE
    return Hypothesis(text, math.log(max(probability, 1 - probability)), probability)


def measured_probability(question: Question, motion: Motion | None, is_frozen: bool) -> float:
    """Returns the probability of yes for a question about motion that names no thing."""
    if motion is None or question.is_too_hard:
        return EVEN
    if is_about_camera(question.text):
        return _signed(question, camera_probability(question, motion))
    return _signed(question, mover_probability(question, motion.movers, is_frozen))


@dataclass(frozen=True)
class Answers:
    """Answers the questions that name things, for a batch of events."""

    model: EvidenceModel
    events: Sequence[SeenEvent]

    def probabilities(self, question: Question) -> Probabilities:
        """Returns each event's probability of yes. It is even where the models cannot see."""
        if question.is_too_hard:
            return np.full(len(self.events), EVEN)
        each = [self._is_there(thing, question) for thing in question.things]
        there = np.min(each, axis=0) if question.needs_all else np.max(each, axis=0)
        if question.kind is Kind.MOTION:
            # What is not there does not move, and is not at rest either.
            moves = np.array([self._moves(question, event) for event in self.events])
            is_absent = there <= 1 - SURE
            there = np.where(is_absent | (question.asks_rest & (there < moves)), there, moves)
        return np.where(self._are_unreadable, EVEN, _signed(question, there))

    def named_movers(self, question: Question, event: SeenEvent) -> list[Mover]:
        """Returns the movers whose close-ups show the thing that a question names."""
        if event.motion is None or event.close_ups is None:
            return []
        [thing] = question.things
        return [
            mover
            for mover, close_up in zip(event.motion.movers, event.close_ups, strict=False)
            if SIGLIP_ALONE.probability(score=self.model.score(close_up[None], thing)) >= SURE
        ]

    def _is_there(self, thing: str, question: Question) -> Probabilities:
        if question.kind is Kind.STATEMENT:
            # SigLIP sees "the road flooded" in any road, so the language model must agree alone.
            encoded = [event.encoded for event in self.events]
            both = self.model.evidence(encoded, thing, f"{question.text.capitalize()}?")
            there = np.array([min(e.probability, Evidence(e.margin).probability) for e in both])
        else:
            there = self._shows(thing, np.ones(len(self.events), bool))
        may_hide = np.array([all(map(visibility.is_dark, event.pixels)) for event in self.events])
        if has(PEOPLE, thing):  # From the air, a person is a few pixels.
            may_hide |= self._shows(AERIAL, there < EVEN) > 1 - SURE
        return np.where(may_hide, there.clip(min=EVEN), there)

    def _shows(self, thing: str, wanted: np.ndarray) -> Probabilities:
        """Returns the probability of a thing in the wanted events, and 0 for the others."""
        encoded = [event.encoded for event in itertools.compress(self.events, wanted)]
        probabilities = np.zeros(len(self.events))
        probabilities[wanted] = [one.probability for one in self.model.evidence(encoded, thing)]
        return probabilities

    @cached_property
    def _are_unreadable(self) -> np.ndarray:
        clips = [event.pixels for event in self.events]
        are_vivid = np.array([any(map(visibility.is_vivid, clip)) for clip in clips])
        are_thermal = self._shows(THERMAL, are_vivid) >= SURE
        return are_thermal | [all(map(visibility.is_unreadable, clip)) for clip in clips]

    def _moves(self, question: Question, event: SeenEvent) -> float:
        return mover_probability(question, self.named_movers(question, event), event.is_frozen)


def _signed(question: Question, probability: Any) -> Any:
    return 1 - probability if question.is_negated else probability
