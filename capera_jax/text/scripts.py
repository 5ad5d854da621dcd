"""What scripts other than Latin need before their text can be cut into words."""

import re
import unicodedata


def _characters(categories: tuple[str, ...], *blocks: range) -> str:
    return "".join(
        chr(code)
        for block in blocks
        for code in block
        if unicodedata.category(chr(code)).startswith(categories)
    )


# The scripts' blocks, without those of symbols, of emoji, and of the punctuation of English.
_BLOCKS = range(0x370, 0x2000), range(0x2CE0, 0x2E00), range(0x3000, 0x3100), range(0xA4D0, 0xAC00)
# Vowel signs, tones and points, which belong to the letter before them. `\w` does not match them.
MARKS = _characters(("Mn", "Mc"), *_BLOCKS, range(0x10A00, 0x12000), range(0x1E900, 0x1E960))
_PUNCTUATION = _characters(("P",), *_BLOCKS, range(0xFE30, 0xFE70), range(0xFF00, 0xFF66))
# Scripts without spaces between words: Thai and Lao, Myanmar and Khmer; and kana and Han.
_ALPHABETS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_SYLLABLES = "\u3005-\u3007\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f"
UNSPACED = f"{_ALPHABETS}{_SYLLABLES}\U00020000-\U000323af"
# Words average about 4 letters, where a Chinese character counts as two. Clauses are far longer.
_LONGEST_MEAN_WORD = 7

_MARK = re.compile(f"[{MARKS}]")
_JOINER = re.compile(rf"(?<=[^\W\x00-\u036f]|[{MARKS}])[\u200c\u200d]")
_CHARACTER = re.compile(f"[{UNSPACED}][{MARKS}]*")
_OF_ALPHABET = re.compile(f"[{_ALPHABETS}]")
_SPACE_BETWEEN = re.compile(rf"(?<=[{UNSPACED}])\s+(?=[{UNSPACED}])")
_AS_SPACES = str.maketrans(dict.fromkeys(_PUNCTUATION, " "))


def lacks_spaces(text: str) -> bool:
    """Whether it is in a script such as Chinese, and any spaces part its clauses, not its words."""
    if text.isascii():
        return False
    lengths = [length for length in map(_letters, text.split()) if length]
    return sum(lengths) > _LONGEST_MEAN_WORD * len(lengths)


def _letters(run: str) -> int:
    return sum(1 if _OF_ALPHABET.match(found) else 2 for found in _CHARACTER.findall(run))


def by_characters(text: str) -> str:
    """With spaces around each character of such a script, and its marks."""
    return _CHARACTER.sub(r" \g<0> ", text)


def without_joiners(text: str) -> str:
    """Takes out the zero-width joiners and non-joiners, which only choose a letter's shape."""
    return _JOINER.sub("", text)


def spaced(text: str) -> str:
    """With whole words between spaces; or characters, where nothing shows what the words are."""
    if text.isascii():
        return text
    text = without_joiners(text)
    return (by_characters(text) if lacks_spaces(text) else text).translate(_AS_SPACES)


def rejoined(text: str) -> str:
    """Takes out the spaces of a text that is cut into characters. Its tokens stay the same."""
    joined = _SPACE_BETWEEN.sub("", text)
    return joined if spaced(joined).split() == spaced(text).split() else text


def cut_at_marks(text: str) -> str:
    return _MARK.sub(r" \g<0> ", text)
