"""Answers questions about motion from its measurement. No language model has a say."""

import re
from typing import get_args

from capera_jax.inference.answers.questions import Question, is_about_camera
from capera_jax.media.motion.records import Direction, Motion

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
# A question that asks more than whether and which way, such as how fast, was not measured.
_UNMEASURED = re.compile(
    r"\b(fast\w*|slow\w*|quick\w*|speed\w*|north\w*|south\w*|east\w*|west\w*|away|closer|running"
    r"|coming|leaving|entering|approaching|crossing|passing|turn\w*|orbit\w*|shak\w+|rising"
    r"|falling|climbing|(a|de)scend\w*|towards?(?! the (left|right)))\b"
)


def camera_probability(question: Question, motion: Motion) -> float:
    """Returns the probability that the view travels as a question says, negation aside."""
    if motion.camera == "still":
        return UNLIKELY
    if motion.camera is None or _UNMEASURED.search(question.text):
        return EVEN
    ways = _ways(question.text)
    return LIKELY if not ways or motion.camera in ways else UNLIKELY


def mover_probability(question: Question, motion: Motion, are_named: list[bool]) -> float:
    """Returns the probability that something moves as a question says, negation aside.

    `are_named` says of the first movers whether each is the thing that the question names. Without
    such a mover it is even: small things are missed, and water, smoke and gestures are no movers.
    """
    pairs = zip(motion.movers, are_named, strict=False)
    movers = [mover for mover, is_named in pairs if is_named] if question.things else motion.movers
    ways = _ways(question.text)
    if not movers or _UNMEASURED.search(question.text) or ways - set(get_args(Direction)):
        return EVEN
    return LIKELY if not ways or any(mover.direction in ways for mover in movers) else UNLIKELY


def describe_motion(question: Question, motion: Motion) -> str | None:
    """Returns the reply to an open question about motion, or None if it was not measured."""
    if _UNMEASURED.search(question.text):
        return None
    if not is_about_camera(question.text):
        ways = " and ".join(dict.fromkeys(mover.direction for mover in motion.movers))
        return f"Something moves {ways}." if ways else None
    if motion.camera == "still":
        return "The camera is still."
    return motion.camera and f"The camera moves {motion.camera}."


def _ways(text: str) -> set[str]:
    text = re.sub(r"\bfrom (the )?\w+", "", text)  # "From left to right" is to the right.
    named = (ways for words, ways in _CAMERA_WORDS.items() if re.search(rf"\b({words})\b", text))
    return next(named, set())
