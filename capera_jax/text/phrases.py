"""Takes an English caption apart into its phrases, by the small words that begin them."""

import re

_LINK = (
    "about|above|across|against|along|among|and|around|at|behind|below|beneath|beside|between|by|"
    "during|for|from|in|inside|into|near|next|of|off|on|onto|outside|over|past|that|through|to|"
    "under|where|which|while|with"
)
_FILLERS = frozenset(f"{_LINK}|a|an|the|its|his|her|their|some|is|are".split("|"))
# A phrase begins at a comma or at a link. A link that ends the sentence is part of its verb.
_PHRASE_START = re.compile(rf",(?: (?:{_LINK})(?= |$))*|(?: (?:{_LINK})(?= |$))+")


def split_phrases(caption: str) -> list[str]:
    """Returns the phrases, each with the comma or the space before it, so that they join again."""
    starts = [0, *(found.start() for found in _PHRASE_START.finditer(caption))]
    return [caption[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _content_words(phrase: str) -> list[str]:
    """Returns the words that name or describe something, in lower case."""
    return [word for word in re.findall(r"[\w'-]+", phrase.lower()) if word not in _FILLERS]


def without_repeats(caption: str) -> str:
    """Drops the closing phrases that only repeat earlier words, as greedy decoding often gives.

    "A port with ships at the port." becomes "A port with ships."
    """
    phrases = split_phrases(caption)
    while len(phrases) > 1 and _repeats(phrases[-1], "".join(phrases[:-1])):
        phrases.pop()
    kept = "".join(phrases)
    return caption if kept == caption else f"{kept}."


def _repeats(phrase: str, earlier: str) -> bool:
    if another := re.search(r" an? [^.]+", phrase):  # "A car behind a car" has two of them.
        return another[0] in earlier
    return set(_content_words(phrase)) <= set(_content_words(earlier))
