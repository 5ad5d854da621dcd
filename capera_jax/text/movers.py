"""Knows the names of things that move, and adds a measured motion to a caption."""

import re

from capera_jax.text.phrases import split_phrases

# Each name comes with the other words that count for it. Only these are ever said to move, so a
# close-up of a roof, a lamp or a wave adds nothing to a caption.
_OTHER_WORDS = {
    "person": "man woman boy girl child baby player runner swimmer surfer",
    "cyclist": "bicycle bike",
    "car": "van vehicle",
    "truck": "trailer",
    "machine": "excavator bulldozer crane loader",
    "boat": "canoe kayak sailboat",
    "ship": "ferry",
    "plane": "airplane jet",
}
_ALONE = "motorcycle bus train tractor helicopter drone bird dog cat horse cow sheep deer fish"
NAMES = {
    name: (name, *_OTHER_WORDS.get(name, "").split()) for name in [*_OTHER_WORDS, *_ALONE.split()]
}
# "Up" alone would say that a car takes off.
_WAYS = {"left": "left", "right": "right", "up": "up the picture", "down": "down the picture"}


def with_motion(caption: str, name: str, direction: str) -> str:
    """Returns the caption as one sentence that also says what moves, and which way."""
    scene, way = caption.rstrip(".!"), _WAYS[direction]
    if _is_subject(split_phrases(scene)[0], NAMES[name]):
        return f"{scene}, moving {way}."
    return f"{scene}, where a {name} moves {way}."


def _is_subject(phrase: str, words: tuple[str, ...]) -> bool:
    """Returns True for "A red truck" and "A man driving a truck", but not "A truck parking lot"."""
    return bool(re.search(rf"\b(?:{'|'.join(words)})(?: \w+ing(?: an? .*)?)?$", phrase))
