"""The classes of English words by which questions are understood, as regular expressions."""

import re

from capera_jax.text.movers import NAMES


def any_of(words: str, *patterns: str) -> str:
    """Returns a pattern for any of the words or patterns. In a word, `_` stands for a space."""
    return f"(?:{'|'.join([*patterns, *(word.replace('_', ' ') for word in words.split())])})"


def has(pattern: str, text: str) -> bool:
    """Returns whether a pattern matches whole words of a text."""
    return bool(re.search(rf"\b{pattern}\b", text))


BE = any_of("is are was were")
AUXILIARY = any_of("do does did can could has have had will would should may might", BE)
WH = any_of("what which who whom whose where when why how")
DESCRIBE = any_of("describ(?:e|ing) explain caption summari[sz]e write provide")
COMMAND = any_of("list name tell say read identify give", DESCRIBE)
SEE = any_of("see spot find notice detect make_out (?:check|look)_for")
SEEN = any_of("visible present shown seen detected pictured in_sight in_view")
NEGATION = any_of("no not never neither without lack(?:s|ing)?")
PLACE = any_of("in on at by near over above under along across through around")
# A text of several words with none of these is probably not English.
SMALL_WORD = any_of(
    r"an? the this that it there any\w* some\w* no or and of with from is are \w+ing", PLACE, SEEN
)

PICTURE = any_of("picture image photo(?:graph)? video clip footage frames? scene shot view")
THE_PICTURE = rf"(?:(?:the|this|these) (?:aerial |drone |satellite )?{PICTURE}|this|it)"
CAMERA = any_of("camera (?<!a_)drone (?<!a_)view")
ANYTHING = rf"(?:(?:any|some|every)thing|objects?|things?|it|this|(?:the |this )?{PICTURE})"
PEOPLE = any_of(
    "people persons? humans? (?:wo)?m[ae]n child(?:ren)? kids? boys? girls? crowds? "
    "bod(?:y|ies) survivors? victims? casualt(?:y|ies) pedestrians? cyclists? tourists? "
    "(?:intrud|swimm|hik|walk|work|play|runn|climb|ski|surf|rid|firefight|trespass)ers?"
)
_NAMED_MOVERS = " ".join(word for words in NAMES.values() for word in words)
MOVER = any_of(f"{_NAMED_MOVERS} animal traffic", PEOPLE, ANYTHING) + "(?:e?s)?"

COLOUR = any_of("black white gr[ae]y red orange yellow green blue purple pink brown")
# A fragment with one of these asks for a value, or for a choice: "Weather?", "Day or night?"
ATTRIBUTE = any_of(
    "colou?rs? weather time season location place type kind size name height altitude description "
    "caption summary subjects? objects activit(?:y|ies) mood keywords species breed brand model "
    "conditions? state status cause "
    "day_or night_or (?:in|out)(?:doors?|side)_or urban_or rural_or"
)
# A number that only names a kind of thing, as in "a two-lane road", needs no counting.
NUMBER = any_of(
    r"\d+ two three four five six seven eight nine ten eleven twelve twenty dozens? hundreds? "
    "(?:more|fewer|less)_than exactly only_one"
)
NUMBER += r"\b(?!-| (?:lane|storey|story|wheel)\b)"

MOVES = any_of("mov(?:e|es|ed|ing|ement) motion")
RESTS = any_of(
    f"motionless stationary static hover(?:s|ing)? stopped still$ still(?=_{PICTURE}) "
    "(?<=video_)frozen (?<=clip_)frozen"
)
TRAVELS = any_of(
    "driving walking running flying sailing flowing travell?ing going heading coming leaving "
    "entering approaching (?<!pedestrian_)crossing passing turning rotating spinning rising "
    "falling climbing speeding drifting go walk fly travel "
    r"(?!facing|looking|pointing)(?:\w+ing|turn|drive|ride|run|sail|head)"
    "(?=_(?:to_the_)?(?:left|right|forward|backward))"
)
# After an article, such a word names a kind of thing, as in "a sailing ship" or "a running track".
MOTION_VERB = rf"\b(?:{MOVES}|{RESTS}|(?<!\ba )(?<!\bthe )(?<!\bany ){TRAVELS})\b"
CAMERA_VERB = any_of(
    r"pan(?:s|ning)? tilt\w* zoom\w* orbit\w* [ad]e?scend\w* turns? rotates? fly go steady fixed "
    r"shak\w+"
)
DIRECTION = r"\b(?:to(?:wards?)? )?(?:the )?(?:left|right|up|down)(?:wards?)?\b"
