"""Tells from an English prompt what kind of question it is, and what it asks about."""

import re
from enum import Enum, auto
from typing import NamedTuple

from capera_jax.inference.answers import words
from capera_jax.inference.answers.words import AUXILIARY, BE, CAMERA, SEEN, THE_PICTURE, WH, has


class Kind(Enum):
    """The kinds of question, each of which is answered in its own way."""

    OPEN = auto()  # The language model replies in its own words.
    COUNT = auto()  # "How many cars are there?"
    OPEN_MOTION = auto()  # "Which way does the camera move?"
    PRESENCE = auto()  # "Is there smoke?"
    STATEMENT = auto()  # "Is the road flooded?"
    MOTION = auto()  # "Is anything moving?"


class Question(NamedTuple):
    """A prompt as it was understood. `text` is its core in lower case, without its negation."""

    kind: Kind
    text: str = ""
    things: tuple[str, ...] = ()  # The phrases that the models look for.
    needs_all: bool = False  # Otherwise any one of the things will do.
    is_negated: bool = False
    asks_rest: bool = False  # It asks whether something stands still.
    is_too_hard: bool = False  # It holds a number, or a negation of one part: "smoke but no fire".
    asks_more: bool = False  # The prompt goes on with another question, which gets no answer.


_ASKS_FOR_YES_OR_NO = re.compile(
    r"(?:(?:please |just )?(?:answer|reply|respond|say)\b[\w ]*?)?['\"(]*\b"
    r"(?:yes['\"]?(?: or |/)['\"]?no|y/n|true or false)\b['\")]*(?: only)?[.:?,]?"
)
_PADDING = re.compile(
    rf"\b(?:please|or not|at all|anywhere|currently|right now|here|(?:in|on) {THE_PICTURE}$"
    rf"|^in {THE_PICTURE}|in (?:the|this) {words.PICTURE})\b"
    rf"|, (?:right|{AUXILIARY}(?: not)? \w+)$"
)
_ASKS = words.any_of("tell(?:_me)? say check know see determine decide confirm wonder find_out")
_LEAD_IN = re.compile(
    rf"^(?!{WH}|{words.DESCRIBE})(?:[\w' ]*?\b{_ASKS} (?:whether|if)"
    r"|do you think(?: that)?|is it true that) "
)
_FOLLOW_UP = re.compile(rf",? (?:(?:and )?if (?:so|yes|not)|and (?:{WH}|{AUXILIARY}))\b.*")
_VIEWER = rf"(?:you|we|i|one|the {CAMERA})"
_PRESENCE = [
    rf"(?:{BE} there|there {BE}|{AUXILIARY} there be(?:en)?) (.+?)(?: {SEEN})?",
    rf"(?:(?:can|could|do|does|did) )?{_VIEWER} (?:can )?{words.SEE} (.+)",
    rf"(?:(?:does|do|did) )?{THE_PICTURE} (?:show|contain|include|have|ha|feature|depict)s? (.+)",
    rf"{BE} (?:this|it) an? {words.PICTURE} (?:of|with) (.+)",
    rf"(?:{BE} |(?:can|could) )?(.+?) (?:{BE} |(?:can )?be )?(?:{SEEN}|there)",
    r"(?:does|do) (.+) (?:appear|exist)",
    rf"(?:{BE} (?:this|it|that)|{BE} these) (an? .+)",
]
_THE_PLACE = rf"^(?:{AUXILIARY} )?(?:the|this|these|it)\b[\w ]*?"
_SYNONYMS = {
    r"\b(?:cannot|can't)\b": "can not",
    r"n't\b": " not",
    r"^are you able to": "can you",
    r"(\w+) or no \1$": r"\1",
    r"\b(there|it|what)'s\b": r"\1 is",
    r"\b(?:nobody|no[ -]one)\b": "no anyone",
    r"\bnothing\b": "no anything",
    r"\b(no .+) (?:and|or) no\b": r"\1 or",
    r"\b(an?) no ": r"\1 no-",  # "A no parking sign" denies nothing.
    rf"^{BE} .*\b(?:deserted|unoccupied)$": "is there no people",
    rf"^({AUXILIARY}) not\b": r"\1",  # "Isn't there smoke?" is answered as "Is there smoke?"
    rf"{_THE_PLACE} (?:(?:free|clear|empty|devoid) (?:of|from)|lack(?:s|ing)?) ": "is there no ",
    r"^(?:free|clear) (?:of|from) ": "is there no ",
    rf"^{BE} (?:the|this|it) ?\w* without ": "is there no ",
    rf"^{BE} (?:the|this|it) ?\w* (\w+)[- ]free$": r"is there no \1",
    rf"^{BE} (no )?(any(?:one|body)|some(?:one|body)) (?=(?:in|on|at|near) )": r"is there \1\2 ",
    rf"^{BE} ((?:an?|any|some) .+|\w+) in {THE_PICTURE}$": r"is there \1",
    rf"^{BE} (.+) (?:absent|gone)\b.*": r"is there no \1",
    rf"^{AUXILIARY} the {CAMERA} (?:(?:fly|hover)(?:ing)? )?(?:over|above|near) ": "is there ",
}
# Only here does a negation cover the whole question. In "Is anyone not wearing a hat?" it does not.
_WHOLE_NEGATION = re.compile(
    rf"^((?:{AUXILIARY} )?(?:there (?:{BE} )?|{_VIEWER} (?:{words.SEE} )?|(?:it|this) "
    rf"|the (?:\w+ ){{1,2}}?(?=not |never )|{THE_PICTURE} \w+ )?)(?:no|not|never|neither) "
)
_ASKS_HOW_IT_MOVES = re.compile(
    rf"(?:what|who) (?:{BE} |do(?:es)? )?{words.MOVES}|how fast|what (?:is the )?speed(?! limit)"
    rf"|(?:(?:in )?(?:which|what) (?:way|direction)|where|how) {AUXILIARY} .*{words.MOTION_VERB}"
)


def understand(prompt: str) -> Question:
    """Returns what a prompt asks. One that is not recognised, or not in English, is open."""
    lowered = prompt.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text, is_demanded = _ASKS_FOR_YES_OR_NO.subn(" ", lowered)
    sentences = re.findall(r"\w(?:[^.?!]|(?<=\b\w)\.)*\??", text) or [""]
    sentence, *later = [one for one in sentences if one.endswith("?")] or sentences[:1]
    text, is_indirect = _LEAD_IN.subn("", _tidied(sentence))
    text, follow_ups = _FOLLOW_UP.subn("", text)
    for pattern, replacement in _SYNONYMS.items():
        text = re.sub(pattern, replacement, text)
    text = _tidied(_PADDING.sub("", text))

    is_count = re.search(r"\bhow many\b|^(?:what is )?(?:the )?number of\b|(?:^|you )count\b", text)
    if is_count and not has(words.DESCRIBE, text):
        return Question(Kind.COUNT, text)
    if _ASKS_HOW_IT_MOVES.match(text):
        return _about_motion(Kind.OPEN_MOTION, text, text)
    is_closed = is_demanded or is_indirect or _has_closed_form(text, sentence, prompt)
    if not text or _is_open(text) or not is_closed:
        return Question(Kind.OPEN, text)

    text, is_negated = _WHOLE_NEGATION.subn(r"\1", text)
    question = _closed(text, is_demanded=bool(is_demanded))
    return question._replace(
        needs_all=question.needs_all and not is_negated,  # "Clear of A and B" means neither.
        is_negated=bool(is_negated),
        is_too_hard=has(words.NUMBER, text) or has(f"{words.NEGATION}(?!-)", text),
        asks_more=bool(later or follow_ups),
    )


def is_about_camera(text: str) -> bool:
    """Returns whether a question about motion asks how the view travels."""
    not_as_subject = rf"\b(?:to|towards?|from|past|in|into) (?:the )?{CAMERA}|{CAMERA} {words.SEE}"
    return has(CAMERA, re.sub(not_as_subject, "", text))


def _tidied(text: str) -> str:
    return " ".join(text.split()).strip(" ,:;?")


def _has_closed_form(text: str, sentence: str, prompt: str) -> bool:
    """Returns True for "Is there smoke" and "Smoke?", but not for "Weather?" or "Was ist das?"."""
    is_english = len(text.split()) < 3 or has(words.SMALL_WORD, text)
    if re.match(rf"(?:{AUXILIARY}|any\w*) ", text):
        return is_english or not text.startswith("was ")
    asks_for_value = has(WH, text) or (has(words.ATTRIBUTE, text) and not has(BE, text))
    return sentence.endswith("?") and prompt.isascii() and is_english and not asks_for_value


def _is_open(text: str) -> bool:
    starts_open = rf"(?:(?:in|at|on|from|to|for) )?(?:{WH}|{words.COMMAND})\b|have a look"
    is_request = rf"(?:can|could|would|will) you (?!(?:not )?{words.SEE})"
    return bool(re.match(f"{starts_open}|{is_request}", text)) or has(
        rf"(?:see|know|,) ?{WH}", text
    )


def _closed(text: str, is_demanded: bool) -> Question:
    """Returns the question of a text that has the form of a yes-or-no question."""
    text = re.sub(r"\b(?:any|some)(?:one|body)\b", "people", text)
    matches = (re.fullmatch(pattern, text) for pattern in _PRESENCE)
    thing = next((match[1] for match in matches if match), None)
    if thing is None and not re.search(rf"^{AUXILIARY} |\b{BE}\b", text):
        thing = text
    is_open = not is_demanded and _offers_choice(text, thing)
    if _speaks_of_motion(text, thing):
        return _about_motion(Kind.OPEN_MOTION if is_open else Kind.MOTION, text, thing or text)
    if is_open:
        return Question(Kind.OPEN, text)
    if thing is None:
        claim = re.sub(rf"^{AUXILIARY} (?:it |this )?|\b{BE} ", "", text)
        asked = text if re.match(f"{AUXILIARY} ", text) else f"is it true that {text}"
        return Question(Kind.STATEMENT, asked, (_bare(claim) or text,))
    # These are one thing each: "a black and white dog", and "a search and rescue boat".
    joined = re.sub(rf"\b({words.COLOUR}) (and|or) (?={words.COLOUR}\b)", r"\1_\2_", thing)
    joined = re.sub(
        r"^(an? \w+) and (?!(?:an?|the|any|some) )(?=\w+ \w*[^s\W]$)", r"\1_and_", joined
    )
    parts = re.split(rf",? (?:or|and|nor) (?!{words.PLACE} )|, |/", joined)
    things = tuple(filter(None, (_bare(part.replace("_", " ")) for part in parts)))
    return Question(Kind.PRESENCE, text, things or (text,), needs_all=" and " in joined)


def _offers_choice(text: str, thing: str | None) -> bool:
    """Returns True for "Is it day or night?", but not for "Is it flooded or blocked?"."""
    if re.search(r"(?:ed|ing) or \w+(?:ed|ing)$", text) and not has(words.MOVES, text):
        return False
    return " or " in text and bool(thing is None or re.match(rf"{BE} (this|it|that) ", text))


def _speaks_of_motion(text: str, thing: str | None) -> bool:
    if has(words.any_of("spinning rotating", words.MOVES, words.RESTS), text):
        return True
    if thing and not has(words.MOVER, thing):  # "Smoke rising" and "a level crossing" are things.
        return False
    return has(words.MOTION_VERB, text) or (is_about_camera(text) and has(words.CAMERA_VERB, text))


def _about_motion(kind: Kind, text: str, clause: str) -> Question:
    """Finds what is said to move, which stands before the verb or else after it."""
    opening = rf"^(?:(?:in )?{WH} (?:way |direction |fast )?)?(?:{AUXILIARY} )?"
    clause = re.sub(rf"{opening}|\b(?:{BE}|standing|staying)\b", "", clause)
    before, *after = re.split(words.MOTION_VERB, clause)
    before = re.sub(r"^an? $|\w+ or $", "", before)
    named = _bare(before) or _bare(re.sub(words.DIRECTION, "", "".join(after)))
    is_general = not named or is_about_camera(text) or re.fullmatch(words.ANYTHING, named)
    asks_rest = has(f"(?:{words.RESTS}|steady|fixed)", text)
    return Question(kind, text, () if is_general else (named,), asks_rest=asks_rest)


def _bare(phrase: str) -> str:
    """Removes the words that say nothing of what a thing looks like."""
    filler = r"\b(?:any|some|still|either|both|(?:an? )?(?:signs?|evidence|traces?) of|visible)\b"
    return _tidied(re.sub(filler, "", phrase))
