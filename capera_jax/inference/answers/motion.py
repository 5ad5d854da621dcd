"""Answers questions about motion from its measurement. No language model has a say."""

import re
from collections.abc import Sequence
from typing import get_args

from capera_jax.inference.answers import words
from capera_jax.inference.answers.questions import Question, is_about_camera
from capera_jax.media.motion.records import Direction, Motion, Mover

# A measurement has no probability of its own, so these are nominal.
LIKELY, EVEN, UNLIKELY = 0.9, 0.5, 0.1

# The first that a question matches holds, so that "turning left" is not taken for "turning".
_CAMERA_WORDS = {
    r"(anti|counter)[- ]?clockwise": {"anticlockwise"},
    r"clockwise": {"clockwise"},
    r"left(wards?)?": {"left"},
    r"right(wards?)?": {"right"},
    r"forwards?|ahead|zoom\w* in": {"forward"},
    r"back(wards?)?|zoom\w* out": {"backward"},
    r"up(wards?)?": {"up"},
    r"down(wards?)?": {"down"},
    r"zoom\w*": {"forward", "backward"},
    r"pan(s|ning)?|sideways": {"left", "right"},
    r"tilt\w*": {"up", "down"},
    r"rotat\w+|spinning": {"clockwise", "anticlockwise"},
}
# Only whether something moves, and which way, was measured. Any word beyond these asks more: how
# fast, in what manner, or where.
_MEASURED = words.any_of(
    "there an? the any some or still steady fixed standing staying visible "
    "(?:in_)?(?:which|what)_(?:way|direction) what who where how "
    "go(?:ing)? heading travel(?:l?ing)? fly(?:ing)? driving riding walk(?:ing)? sailing "
    "(?:to(?:wards?)?|from)(?=_(?:the_)?(?:left|right))",
    *_CAMERA_WORDS,
    *(words.MOVES, words.RESTS, words.AUXILIARY, words.ANYTHING),
    f"(?:you|the {words.CAMERA}) {words.SEE}",
)


def camera_probability(question: Question, motion: Motion) -> float:
    """Returns the probability that the view travels as a question says, negation aside."""
    if motion.camera is None or not _is_measured(question):
        return EVEN
    ways = _ways(question)
    travels = motion.camera != "still" and (not ways or motion.camera in ways)
    return LIKELY if travels != question.asks_rest else UNLIKELY


def mover_probability(question: Question, movers: Sequence[Mover], is_frozen: bool) -> float:
    """Returns the probability that what a question names moves as it says, negation aside.

    `movers` are those that it may mean. Without one, only a frozen picture rules motion out: small
    things are missed, and water, smoke and gestures are no movers.
    """
    if is_frozen and not movers:
        return LIKELY if question.asks_rest else UNLIKELY
    ways = _ways(question)
    if not movers or not _is_measured(question) or ways - set(get_args(Direction)):
        return EVEN
    if question.asks_rest:  # One truck that moves does not show that no truck stands.
        return EVEN if _may_mean_another(question) else UNLIKELY
    return LIKELY if not ways or any(mover.direction in ways for mover in movers) else UNLIKELY


def describe_motion(question: Question, motion: Motion, movers: Sequence[Mover]) -> str | None:
    """Returns the reply to an open question about motion, or None if it was not measured."""
    if not _is_measured(question):
        return None
    if not is_about_camera(question.text):
        ways = " and ".join(dict.fromkeys(mover.direction for mover in movers))
        return f"{'It' if question.things else 'Something'} moves {ways}." if ways else None
    if motion.camera == "still":
        return "The camera is still."
    return motion.camera and f"The camera moves {motion.camera}."


def _is_measured(question: Question) -> bool:
    known = rf"{_MEASURED}|{words.CAMERA}" if is_about_camera(question.text) else _MEASURED
    return not re.search(r"\w", re.sub(rf"\b(?:{known})\b", "", _predicate(question)))


def _may_mean_another(question: Question) -> bool:
    if question.things:
        return not re.fullmatch(r"th(?:e|is) .*[^s]", question.things[0])
    return words.has("(?:any|some)thing", question.text)


def _predicate(question: Question) -> str:
    """Returns the question without the words of the thing that it names."""
    text = question.text
    for word in " ".join(question.things).split():
        text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", "", text, count=1)
    return text


def _ways(question: Question) -> set[str]:
    text = re.sub(r"\bfrom (the )?\w+", "", _predicate(question))  # "From left to right" is right.
    return next((ways for way, ways in _CAMERA_WORDS.items() if words.has(f"({way})", text)), set())
