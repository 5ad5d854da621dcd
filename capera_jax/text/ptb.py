"""Tokenizes captions for the metrics: Penn Treebank style, lower-cased, without punctuation.

Published scores use Stanford's Java tokenizer (CoreNLP 3.4.1), and move when the tokens do. These
rules give its output on captions. Like it, they take the longest match at each position.
"""

import functools
import re
import unicodedata
from collections.abc import Iterator

from capera_jax.text import scripts

# The lookahead spares Latin text the long list of marks.
_LETTER = rf"(?:[^\W\d_¼-¾²³¹]|(?![\x00-\u02ff])[\u0300-\u036f{scripts.MARKS}])"
_ALNUM = rf"(?:{_LETTER}|\d)"
_WORD = rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)*"
_COMPOUND_PART = rf"(?:[dDoOlL]'{_ALNUM})?{_ALNUM}+"
_SLASHED = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_CLITIC = r"'(?i:[smd]|re|ve|ll)"
_INITIALS = r"[A-Za-z](?:\.[A-Za-z])*"
_NOT_IN_ADDRESS = r'\s"<>|()'
_ABBREVIATIONS = """
    mr mrs ms drs? profs? sens? reps? lt col gen messrs govs? adm rev maj sgt cpl pvt capt ste? ave
    pres lieut hon brig co?mdr pfc spc supts? det mme mlle jr sr bros blvd rd esq mt ft ph
    jan feb mar apr jun jul aug sept? oct nov dec mon tues? wed thu thurs fri
    ala ariz calif colo conn ct dak fla ga ind kans? ky md mich minn mo mont neb nev okla penn tenn
    va vt wisc? wyo inc cos? corp ltd plc rt dept assn univ intl sys bldg tel est ext sq
    etc al seq vs cf alex wm jos cie treas
"""
_ALSO_PLAIN_WORDS = "Az Ark Del Ill La Mass Miss Ore Pa Tex Wash"  # Shortened only if capitalised.
_SENTENCE_STARTS = """
    A About According Additionally After An As At But Earlier He Her Here However If In It Last Many
    More Mr\\. Ms\\. Now Once One Other Our She Since So Some Such That The Their Then There These
    They This We When While What Yet You
"""

# The token is the first group where a rule has one: the rest counts towards the match's length,
# but is read again. Of two matches of one length the earlier rule wins.
_RULES = (
    r"(?i:(can)not|(gon)na|(wan)na|(got)ta|(lem)me|(gim)me|('t)(?:is|was))",
    rf"({_WORD}){_CLITIC}",
    r"([A-Za-z]*[A-MO-Za-mo-z])(?i:n't)",
    _WORD,
    rf"({_CLITIC}|(?i:n't))(?:[^A-Za-z]|$)",
    # Apostrophes that belong to a word.
    r"(?i:'n'|'n\b|'em|'till?|'cause|'[2-9]0s|c'mon|e'er|s'mores|li'l|ol'|o'o|[ldj]')",
    rf"[A-HJ-XZn]'{_LETTER}{{2,}}",
    rf"{_LETTER}+[aeiouyAEIOUY]'[aeiouA-Z]{_LETTER}*",
    rf"([yY]'){_LETTER}",
    r"('\d\d)(?:\s|$)",
    # Numbers, fractions and telephone numbers.
    r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
    r"(?:\d{1,4}[- ])?\d{1,4}/\d{1,4}",
    r"(?:\(\d{2,3}\) ?|(?:\d{2,4}[- ])?\d{2,4}[- ])\d{3,4}[- ]?\d{3,5}",
    # Full stops that belong to a word.
    rf"([A-Za-z])\.(?:\s+(?:{'|'.join(_SENTENCE_STARTS.split())})\s|\s*$)",
    rf"{_INITIALS}\.",
    rf"(?i:{'|'.join(_ABBREVIATIONS.split())})\.",
    rf"(?=[A-Z])(?i:{'|'.join(_ALSO_PLAIN_WORDS.split())})\.",
    r"((?i:ca|figs?|prop|nos?|art|pp|op)\.)\s?\d",
    rf"((?:{_WORD}|{_COMPOUND_PART})\.)[,;:]",
    # Compounds.
    rf"{_COMPOUND_PART}(?:[-_\u2010\u2011]{_COMPOUND_PART})*",
    rf"{_SLASHED}(?:/{_SLASHED}){{1,2}}",
    rf"{_ALNUM}[A-Za-z0-9.,]*(?:-[A-Za-z0-9]+)+",
    r"[A-Z]+(?:[+&][A-Z]+)+|[A-Z]*\$|[cC]\+\+|[cCfF]#|(?i:anti|pro)-",
    # The web.
    rf"https?://[^{_NOT_IN_ADDRESS}]+[^{_NOT_IN_ADDRESS}.!?,-]",
    rf"www\.(?:[^{_NOT_IN_ADDRESS}.!?,]+\.)+[A-Za-z]{{2,4}}"
    rf"(?:/[^{_NOT_IN_ADDRESS}]+[^{_NOT_IN_ADDRESS}.!?,-])?",
    rf"[A-Za-z0-9][^{_NOT_IN_ADDRESS}]*@(?:[^{_NOT_IN_ADDRESS}.]+\.)*[^{_NOT_IN_ADDRESS}.]+",
    rf"@[A-Za-z_][A-Za-z0-9_]*|#{_WORD}|</?[A-Za-z][A-Za-z0-9_:.-]*/?>",
    r"([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])(?:[^A-Za-z]|$)",
    r"[?!]+|\.{3,}|-+|\*+|_+|#+|@+|<<|>>|\S",
)
# Nearly all of a caption is runs of these, which need no rule.
_PLAIN = re.compile(
    r"(?:(?!(?i:cannot|gonna|wanna|gotta|lemme|gimme)\b)[A-Za-z]+,?(?:\s+|$))+|\s+|\.\s*$"
)
_DROPPED = re.compile(rf"""['"`.?!,:;]|-{{1,4}}|\.{{3,}}|[^\x00-\uffff{scripts.UNSPACED}]""")
# An emoji is a flag, a key cap, or pictures with their modifiers and with joiners between them.
_PICTURE = "[\u2190-\u2bff\U0001f000-\U0001faff][\ufe0f\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]*"
_SYMBOL = re.compile(
    f"([\U0001f1e6-\U0001f1ff]{{2}}|[0-9#*]\ufe0f?\u20e3|{_PICTURE}(?:\u200d{_PICTURE})*|[£€¢¼½¾]"
    f"|(?<!{_ALNUM})[^\x00-\uffff{scripts.UNSPACED}](?!{_ALNUM}))"
)
_JOINED = re.compile(rf"(?<!{_ALNUM})(?:{_ALNUM}++[\u200c\u200d]++)++{_ALNUM}*+")
_COLOUR_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")  # Text from a terminal has these.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# These tables respell the text before the rules see it, and then the tokens that the rules give.
_IN_TEXT = str.maketrans(
    {"\u2019": "'", "\u2018": "`", "\u2026": "...", "\xad": None}
    | dict.fromkeys("“”„«»", '"')
    | dict.fromkeys("\u2013\u2014\u2015", " -- ")
    | dict.fromkeys("\n\x00\u200b\u200d\u200e\u200f\ufe0f\ufeff", " ")
)
_IN_TOKEN = str.maketrans(
    {"(": "-lrb-", ")": "-rrb-", " ": "\xa0", "£": "#", "€": "$", "¢": "cents"}
    | {"¼": "1/4", "½": "1/2", "¾": "3/4"}
)
_BRACKETS = {"[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def tokenize(text: str) -> list[str]:
    """Returns a text's tokens. "The man's dog can't swim." gives: the man 's dog ca n't swim."""
    return list(_tokens(cleaned(text)))


def tokenize_keeping_symbols(text: str) -> list[str]:
    """Tokenizes like `tokenize`, but keeps the symbols that a model must be able to write.

    Those are emoji, currency signs, fractions, and the joiners within a Persian or Indic word. The
    metrics drop or respell them.
    """
    if text.isascii():
        return tokenize(text)
    text = unicodedata.normalize("NFC", text)
    joined = {scripts.without_joiners(word): word for word in _JOINED.findall(text.lower())}
    by_characters = scripts.lacks_spaces(text)
    tokens = []
    for number, part in enumerate(_SYMBOL.split(text)):
        if number % 2:
            tokens.append(part.lower())
        else:
            words = tokenize(scripts.by_characters(part) if by_characters else part)
            tokens += [joined.get(word, word) for word in words]
    return tokens


def cleaned(text: str) -> str:
    """Removes control characters, and turns the punctuation of other scripts into spaces."""
    if not text.isprintable():
        text = _CONTROL.sub(" ", _COLOUR_CODE.sub("", text))
    # Java does not normalise, but "é" has two encodings, which should be one token.
    return scripts.spaced(unicodedata.normalize("NFC", text))


def tokenize_cutting_at_marks(text: str) -> list[str]:
    """Tokenizes for stored vocabularies in which each combining mark is a word of its own."""
    return list(_tokens(scripts.MARK.sub(r" \g<0> ", unicodedata.normalize("NFC", text))))


def _tokens(text: str) -> Iterator[str]:
    text, position = text.translate(_IN_TEXT).replace("&amp;", "&"), 0
    while position < len(text):
        if plain := _PLAIN.match(text, position):
            yield from plain[0].lower().replace(",", "").lstrip(".").split()
            position = plain.end()
            continue
        matches = (match for rule in _compiled_rules() if (match := rule.match(text, position)))
        longest = max(matches, key=re.Match.end)
        token = longest[longest.lastindex or 0]
        position += len(token)
        # The official scorer means to drop brackets too, but looks for their names in upper case.
        if not _DROPPED.fullmatch(token):
            yield _BRACKETS.get(token) or token.lower().translate(_IN_TOKEN)


@functools.cache  # Compiling them takes a tenth of a second, and most commands need none.
def _compiled_rules() -> list[re.Pattern[str]]:
    return [*map(re.compile, _RULES)]
