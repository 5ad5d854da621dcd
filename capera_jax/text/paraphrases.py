"""Decides whether a reworded English caption still states the facts of its original.

Embeddings put "two red cars" close to "three blue cars", so the check is on the words instead. It
allows a few changes that are known to keep the meaning, and rejects every other change. Many true
paraphrases are therefore rejected too.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

ARTICLES = frozenset({"a", "an", "the"})
BE = frozenset({"is", "are", "was", "were"})
RELATIVE_PRONOUNS = frozenset({"that", "which", "who"})
CLAUSE_OPENERS = RELATIVE_PRONOUNS | {"there", "when", "where", "while"}
PRONOUNS = frozenset({"it", "its", "him", "his", "her", "them", "their", "other", "which"})
PLACE_PREPOSITIONS = frozenset(
    {"above", "along", "among", "at", "behind", "below", "beside", "between", "in", "inside"}
    | {"near", "on", "outside", "under", "atop"}
)
PREPOSITIONS = PLACE_PREPOSITIONS | frozenset(
    {"across", "after", "against", "around", "before", "by", "down", "during", "for", "from"}
    | {"into", "of", "off", "onto", "over", "past", "through", "to", "toward", "towards", "up"}
    | {"with", "within", "without"}
)
NEGATIONS = frozenset({"no", "not", "never", "none", "nobody", "nothing", "neither", "without"})
PLURAL_ENDINGS = ("s", "people", "men", "children", "police", "cattle", "sheep", "fish", "feet")

# Each phrase can become its synonym in nearly any sentence. The check reads the two as one.
SYNONYMS = {
    "next to": "beside",
    "close to": "near",
    "on top of": "atop",
    "beneath": "under",
    "surrounded by": "encircled by",
    "covered in": "covered with",
    "several": "multiple",
    "large": "big",
    "tiny": "very small",
    "partially": "partly",
    "rapidly": "quickly",
    "somebody": "someone",
    "persons": "people",
    "sofa": "couch",
    "begins to": "starts to",
}


class Word(NamedTuple):
    """A word that carries a fact, and the words before it that carry none."""

    text: str
    before: tuple[str, ...]

    @property
    def follows_main_verb(self) -> bool:
        """Whether a form of "be" comes before it, other than in "there is" or "that is"."""
        before = set(self.before)
        return bool(before & BE) and not before & {"there", *RELATIVE_PRONOUNS}


def keeps_facts(original: str, candidate: str) -> bool:
    """Returns whether the candidate keeps the original's words in order, but for safe changes.

    Articles, commas, forms of "be", "there is", "that is" and "can be seen" may come and go. A
    word may become its synonym, and a verb may gain or lose its "-ing". A closing phrase of place
    may move to the front.
    """
    old, new = _fact_words(original), _fact_words(candidate)
    if any(word.text in NEGATIONS or word.text.endswith("n't") for word in old):
        # "Nobody can be seen swimming" says less than "nobody is swimming".
        return "seen" not in _tokens(candidate) and _aligned(old, new)
    return any(_aligned(old, order) for order in _orders(new))


def is_well_formed(caption: str) -> bool:
    """Returns whether the caption avoids the grammar mistakes that small models make most."""
    tokens = _tokens(caption)
    for first, _, third in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if first in BE and third == "which":
            return False  # "A hill is above which a road runs."
    if tokens[-3:] == ["can", "be", "seen"]:
        return not _has_main_verb(tokens)
    if len(tokens) < 3 or tokens[0] != "there":
        return True
    _, verb, *rest = tokens
    if rest[0] == "the" or _has_main_verb(rest):
        return False
    subject = itertools.takewhile(lambda token: token not in PREPOSITIONS, rest)
    if verb in ("are", "were"):
        return rest[0] not in ARTICLES and any(token.endswith(PLURAL_ENDINGS) for token in subject)
    return not rest[0].endswith(PLURAL_ENDINGS)


def _has_main_verb(tokens: Sequence[str]) -> bool:
    main_clause = itertools.takewhile(lambda token: token not in CLAUSE_OPENERS, tokens)
    return any(token in BE or token in ("has", "have") for token in main_clause)


def wording(caption: str) -> tuple[str, ...]:
    """Returns the caption's words without case, punctuation, articles or the tense of "be"."""
    words = re.findall(r"\w+", re.sub(r"[-'\u2019]", "", caption.lower()))
    return tuple("be" if word in BE else word for word in words if word not in ARTICLES)


def with_synonyms(caption: str) -> str:
    """Replaces each phrase that has a synonym. Capitalised words may be names, so they stay."""
    for phrase, synonym in SYNONYMS.items():
        # A phrase of place needs its object after it: "next to last" is not "beside last".
        is_place = synonym in PLACE_PREPOSITIONS
        after = r"(?= (?:an?|the|it|him|her|them)\b)" if is_place else r"(?![\w'-])"
        caption = re.sub(rf"(?<![\w-]){phrase}{after}", synonym, caption)
    return caption


def _tokens(caption: str) -> list[str]:
    """Returns the words and symbols in lower case, with phrases replaced by their synonyms."""
    text = " ".join(caption.lower().replace("\u2019", "'").split()).rstrip(".! ")
    text = re.sub(r"(?<=[a-z])-(?=[a-z])", "", text)
    for phrase, synonym in SYNONYMS.items():
        text = re.sub(rf"\b{phrase}\b", synonym, text)
    return re.findall(r"\ba (?:few|little)\b|\w+(?:['.,]\w+)*|\S", text)


def _fact_words(caption: str) -> list[Word]:
    caption = re.sub(r"(?i) can be seen\W*$", "", caption)
    tokens = _tokens(re.sub(r"(?i)\bcan be seen\b", "is", caption))
    words: list[Word] = []
    before: list[str] = []
    for previous, token, following in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        # In "a hill above which is a road", the pronoun says which of the two is higher.
        opens_clause = token in ("there", *RELATIVE_PRONOUNS) and previous not in PREPOSITIONS
        if token in ARTICLES or token in BE or token == "," or (opens_clause and following in BE):
            before.append(token)
        else:
            words.append(Word(token, tuple(before)))
            before = []
    return words + [Word(token, ()) for token in before]  # A dangling "is" or "the" counts.


def _orders(words: list[Word]) -> Iterator[list[Word]]:
    """Yields the words as they are, and with an opening phrase of place moved back to the end."""
    yield words
    if words and words[0].text in PLACE_PREPOSITIONS:
        for index, word in enumerate(words):
            if word.text in PRONOUNS or word.follows_main_verb:
                return  # At the front, a pronoun would lose what it refers to.
            if word.text == "with":
                return  # In "men in a yard with spades", the spades may be the men's.
            if index > 1 and {",", "there"} & set(word.before):
                yield words[index:] + words[:index]


def _aligned(old: Sequence[Word], new: Sequence[Word]) -> bool:
    if len(old) != len(new):
        return False
    pairs = list(zip(old, new, strict=True))
    for previous, (old_word, new_word) in zip([Word("", ()), *old], pairs, strict=False):
        is_noun = previous.text in PREPOSITIONS or ARTICLES & {*old_word.before, *new_word.before}
        if old_word.text != new_word.text and (
            is_noun or not _same_verb(old_word.text, new_word.text)
        ):
            return False
        # In "behind it is a barn", only the verb ties the place to the thing that follows.
        is_inverted = previous.text in PRONOUNS and old_word.follows_main_verb
        if is_inverted and (not new_word.follows_main_verb or "," in new_word.before):
            return False
    return _same_subject(old, new)


def _same_subject(old: Sequence[Word], new: Sequence[Word]) -> bool:
    """Returns whether an added main verb leaves the sentence with the same subject."""
    old_verbs, new_verbs = (
        {index for index, word in enumerate(words) if word.follows_main_verb}
        for words in (old, new)
    )
    if not (added := new_verbs - old_verbs):
        return True
    # "A man with a dog is running" must not become "a man is with a dog running",
    # nor "a man watching a dog running" become "a man watching a dog is running".
    subject = old[: max(added)]
    has_second_noun = any(word.text in PREPOSITIONS - {"of"} for word in subject) or any(
        ARTICLES.intersection(word.before) and previous.text not in ("of", "and")
        for previous, word in itertools.pairwise(subject)
    )
    return old_verbs <= new_verbs and not has_second_noun


def _same_verb(first: str, second: str) -> bool:
    """Returns whether one is the "-ing" form of the other.

    "Car" and "cars" differ in number, and "chased" and "chasing" in who does it, so no other
    ending may change.
    """
    return second in _participles(first) or first in _participles(second)


def _participles(verb: str) -> set[str]:
    """Returns every spelling that the "-ing" form of a verb in the present tense could have."""
    stems = {verb, verb.removesuffix("s"), verb.removesuffix("es"), re.sub("ies$", "y", verb)}
    spellings = {s for stem in stems for s in (stem, stem.removesuffix("e"), stem + stem[-1:])}
    return {spelling + "ing" for spelling in spellings}
