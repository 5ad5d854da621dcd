"""Tells from an English prompt what kind of question it is, and what it asks about."""

import re
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    """The kinds of question, each of which is answered in its own way."""

    OPEN = auto()  # The language model replies in its own words.
    COUNT = auto()  # "How many cars are there?"
    OPEN_MOTION = auto()  # "Which way does the camera move?"
    PRESENCE = auto()  # "Is there smoke?"
    STATEMENT = auto()  # "Is the road flooded?"
    MOTION = auto()  # "Is anything moving?"


class Question(NamedTuple):
    """A prompt as it was understood. `text` is its core in lower case, without any negation."""

    kind: Kind
    text: str = ""
    things: tuple[str, ...] = ()  # The phrases that the models look for.
    needs_all: bool = False  # Otherwise any one of the things will do.
    is_negated: bool = False
    is_too_hard: bool = False  # It holds a number, or a negation of one part: "smoke but no fire".


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(word.replace('_', ' ') for word in words.split())})"


_BE = _any_of("is are was were")
_AUXILIARY = _any_of(f"{_BE} do does did can could has have had will would should may might")
_WH = _any_of("what which who whom whose where when why how")
_COMMAND = _any_of("describe list name tell say explain caption summari[sz]e read identify give")
_PICTURE = _any_of("picture image photo(?:graph)? video clip footage frames? scene shot view")
_THE_PICTURE = rf"(?:(?:the|this|these) (?:aerial |drone |satellite )?{_PICTURE}|this|it)"
_SEEN = _any_of("visible present shown seen detected pictured in_sight in_view")
_COLOUR = _any_of("black white gr[ae]y red orange yellow green blue purple pink brown")
# A fragment with one of these asks for a value, or for a choice: "Weather?", "Day or night?"
_ATTRIBUTE = _any_of(
    "colou?rs? weather time season location place type kind size name height altitude description "
    "caption summary subjects? objects activit(?:y|ies) mood keywords "
    "day_or night_or (?:in|out)(?:doors?|side)_or urban_or rural_or"
)
_NUMBER = _any_of(
    r"\d+ two three four five six seven eight nine ten eleven twelve twenty dozens? hundreds? "
    "(?:more|fewer|less)_than exactly only_one"
)
_MOVES = _any_of("mov(?:e|es|ed|ing|ement) motion")
_RESTS = _any_of(
    f"motionless stationary static hover(?:s|ing)? stopped still$ still(?=_{_PICTURE}) "
    "(?<=video_)frozen (?<=clip_)frozen"
)
_TRAVELS = _any_of(
    "driving walking running flying sailing flowing travell?ing going heading coming leaving "
    "entering approaching (?<!pedestrian_)crossing passing turning rotating spinning rising "
    "falling climbing speeding drifting go walk fly travel "
    r"(?!facing|looking|pointing)\w+ing(?=_(?:to_the_)?(?:left|right|forward|backward))"
)
# After an article, such a word names a kind of thing, as in "a sailing ship" or "a running track".
_MOTION_VERB = rf"\b(?:{_MOVES}|{_RESTS}|(?<!\ba )(?<!\bthe )(?<!\bany ){_TRAVELS})\b"
_CAMERA = _any_of("camera (?<!a_)drone (?<!a_)view")
_CAMERA_MOVES = _any_of(
    r"pan(?:s|ning)? tilt\w* zoom\w* orbit\w* [ad]e?scend\w* turns? rotates? fly go steady fixed "
    r"shak\w+"
)

_ASKS_FOR_YES_OR_NO = re.compile(
    r"(?:(?:please |just )?(?:answer|reply|respond|say)\b[\w ]*?)?['\"(]*\b"
    r"(?:yes['\"]?(?: or |/)['\"]?no|y/n|true or false)\b['\")]*(?: only)?[.:?,]?"
)
_PADDING = re.compile(
    rf"\b(?:please|or not|at all|anywhere|currently|right now|here|(?:in|on) {_THE_PICTURE}$"
    rf"|^in {_THE_PICTURE}|in (?:the|this) {_PICTURE})\b|, (?:right|{_AUXILIARY}(?: not)? \w+)$"
)
_ASKS = _any_of("tell(?:_me)? say check know see determine decide confirm wonder find_out")
_LEAD_IN = re.compile(
    rf"^(?!{_WH}|describe)(?:[\w' ]*?\b{_ASKS} (?:whether|if)"
    r"|do you think(?: that)?|is it true that) "
)
_PRESENCE = [
    rf"(?:{_BE} there|there {_BE}|{_AUXILIARY} there be(?:en)?) (.+?)(?: {_SEEN})?",
    r"(?:(?:can|could|do|did) )?(?:you|we|i|one) (?:can )?(?:see|spot|find|notice|detect) (.+)",
    rf"(?:(?:does|do|did) )?{_THE_PICTURE} (?:show|contain|include|have|ha|feature|depict)s? (.+)",
    rf"{_BE} (?:this|it) an? {_PICTURE} (?:of|with) (.+)",
    rf"(?:{_BE} |(?:can|could) )?(.+?) (?:{_BE} |(?:can )?be )?(?:{_SEEN}|there)",
    r"(?:does|do) (.+) (?:appear|exist)",
    rf"(?:{_BE} (?:this|it|that)|{_BE} these) (an? .+)",
]
_SYNONYMS = {
    r"\b(?:cannot|can't)\b": "can not",
    r"n't\b": " not",
    r"^are you able to": "can you",
    r"(\w+) or no \1$": r"\1",
    r"\b(there|it|what)'s\b": r"\1 is",
    r"\b(?:nobody|no[ -]one)\b": "no anyone",
    r"\bnothing\b": "no anything",
    r"\b(no .+) (?:and|or) no\b": r"\1 or",
    rf"^{_BE} .*\b(?:deserted|unoccupied)$": "is there no people",
    rf"^({_AUXILIARY}) not\b": r"\1",  # "Isn't there smoke?" is answered as "Is there smoke?"
    r"^.*\b(?:(?:free|clear|empty|devoid) (?:of|from)|lack(?:s|ing)?) ": "is there no ",
    rf"^{_BE} (?:the|this|it) ?\w* without ": "is there no ",
    rf"^{_BE} (?:the|this|it) ?\w* (\w+)[- ]free$": r"is there no \1",
    rf"^{_BE} (no )?(any(?:one|body)|some(?:one|body)) (?=(?:in|on|at|near) )": r"is there \1\2 ",
    rf"^{_BE} ((?:an?|any|some) .+|\w+) in {_THE_PICTURE}$": r"is there \1",
    rf"^{_BE} (.+) (?:absent|gone)\b.*": r"is there no \1",
}


def understand(prompt: str) -> Question:
    """Returns what a prompt asks. One that is not recognised, or not in English, is open."""
    lowered = prompt.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text, is_demanded = _ASKS_FOR_YES_OR_NO.subn(" ", lowered)
    sentences = re.findall(r"\w(?:[^.?!]|(?<=\b\w)\.)*\??", text) or [""]
    sentence = next((one for one in sentences if one.endswith("?")), sentences[0])
    text, is_indirect = _LEAD_IN.subn("", _tidied(sentence))
    for pattern, replacement in _SYNONYMS.items():
        text = re.sub(pattern, replacement, text)
    text = _tidied(_PADDING.sub("", text))

    if re.search(r"\bhow many\b|^(?:what is )?(?:the )?number of\b|(?:^|you )count\b", text):
        return Question(Kind.COUNT, text)
    is_closed = is_demanded or is_indirect or re.match(rf"(?:{_AUXILIARY}|any\w*) ", text)
    is_fragment = sentence.endswith("?") and prompt.isascii() and not _asks_for_value(text)
    if not text or _is_open(text) or not (is_closed or is_fragment):
        asks_motion = re.search(rf"\b(?:{_MOVES}|which way|direction|how fast|speed)\b", text)
        is_motion = asks_motion and re.match(_WH, text)
        return Question(Kind.OPEN_MOTION if is_motion else Kind.OPEN, text)

    is_too_hard = _has(_NUMBER, text) or _has("(?:and|but|with) (?:no|not)", text)
    text, negations = re.subn(r"\b(?:no|not|never|neither) ", "", text)
    question = _closed(text, is_demanded=bool(is_demanded))
    is_negated = question.is_negated != bool(negations % 2)
    return question._replace(is_negated=is_negated, is_too_hard=is_too_hard)


def is_about_camera(text: str) -> bool:
    """Returns whether a question about motion asks how the view travels."""
    as_a_place = rf"\b(?:to|towards?|from|past|in|into) (?:the )?{_CAMERA}"
    return _has(_CAMERA, re.sub(as_a_place, "", text))


def is_about_people(phrase: str) -> bool:
    """Returns whether a phrase names people."""
    people = _any_of(
        "people persons? humans? (?:wo)?m[ae]n child(?:ren)? kids? boys? girls? crowds? "
        "bod(?:y|ies) survivors? victims? casualt(?:y|ies) pedestrians? cyclists? tourists? "
        "(?:intrud|swimm|hik|walk|work|play|runn|climb|ski|surf|rid|firefight|trespass)ers?"
    )
    return _has(people, phrase)


def _has(pattern: str, text: str) -> bool:
    return bool(re.search(rf"\b{pattern}\b", text))


def _tidied(text: str) -> str:
    return " ".join(text.split()).strip(" ,:;?")


def _is_open(text: str) -> bool:
    starts_open = rf"(?:(?:can|could|would|will) you |(?:in|at|on|from|to|for) )?({_WH}|{_COMMAND})"
    return bool(re.match(rf"{starts_open}\b", text)) or _has(rf"(?:see|know|,) ?{_WH}", text)


def _asks_for_value(fragment: str) -> bool:
    return _has(_WH, fragment) or (_has(_ATTRIBUTE, fragment) and not _has(_BE, fragment))


def _closed(text: str, is_demanded: bool) -> Question:
    """Returns the question of a text that has the form of a yes-or-no question, and no negation."""
    text = re.sub(r"\b(?:any|some)(?:one|body)\b", "people", text)
    matches = (re.fullmatch(pattern, text) for pattern in _PRESENCE)
    thing = next((match[1] for match in matches if match), None)
    if thing is None and not re.search(rf"^{_AUXILIARY} |\b{_BE}\b", text):
        thing = text
    offers_choice = " or " in text and (thing is None or re.match(rf"{_BE} (this|it|that) ", text))
    is_open = offers_choice and not is_demanded
    if re.search(_MOTION_VERB, text) or (is_about_camera(text) and _has(_CAMERA_MOVES, text)):
        return Question(Kind.OPEN_MOTION, text) if is_open else _about_motion(text, thing or text)
    if is_open:
        return Question(Kind.OPEN, text)
    if thing is None:
        claim = re.sub(rf"^{_AUXILIARY} (?:it |this )?|\b{_BE} ", "", text)
        asked = text if re.match(f"{_AUXILIARY} ", text) else f"is it true that {text}"
        return Question(Kind.STATEMENT, asked, (_bare(claim) or text,))
    joined = re.sub(rf"\b({_COLOUR}) (and|or) (?={_COLOUR}\b)", r"\1_\2_", thing)
    parts = re.split(r",? (?:or|and|nor) (?!(?:in|on|at|near|by|under) )|, |/", joined)
    things = tuple(filter(None, (_bare(part.replace("_", " ")) for part in parts)))
    return Question(Kind.PRESENCE, text, things or (text,), needs_all=" and " in joined)


def _about_motion(text: str, clause: str) -> Question:
    """Finds what is said to move, which stands before the verb or else after it."""
    clause = re.sub(rf"^{_AUXILIARY} |\b(?:{_BE}|standing|staying)\b", "", clause)
    before, *after = re.split(_MOTION_VERB, clause)
    named = _bare(re.sub(r"^an? $", "", before)) or _bare(re.sub(_DIRECTIONS, "", "".join(after)))
    is_general = is_about_camera(text) or re.fullmatch(_ANYTHING, named)
    is_at_rest = _has(_RESTS, text) or _has("(?:steady|fixed)", text)
    return Question(Kind.MOTION, text, () if is_general else (named,), is_negated=is_at_rest)


_DIRECTIONS = r"\b(?:to(?:wards?)? )?(?:the )?(?:left|right|up|down)(?:wards?)?\b"
_ANYTHING = rf"(?:(?:any|some|every)thing|objects?|things?|it|this|(?:the |this )?{_PICTURE})?"


def _bare(phrase: str) -> str:
    """Removes the words that say nothing of what a thing looks like."""
    filler = r"\b(?:any|some|still|either|both|(?:an? )?(?:signs?|evidence|traces?) of|visible)\b"
    return _tidied(re.sub(filler, "", phrase))
