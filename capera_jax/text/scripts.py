"""Prepares text in scripts other than Latin, so that it can be split into words."""

import re
import unicodedata


def _characters(categories: tuple[str, ...], *blocks: range) -> str:
    return "".join(
        chr(code)
        for block in blocks
        for code in block
        if unicodedata.category(chr(code)).startswith(categories)
    )


# These are the Unicode blocks of scripts, without symbols, emoji and English punctuation.
_BLOCKS = range(0x370, 0x2000), range(0x2CE0, 0x2E00), range(0x3000, 0x3100), range(0xA4D0, 0xAC00)
# Vowel signs, tones and points belong to the letter before them. `\w` does not match them.
MARKS = _characters(("Mn", "Mc"), *_BLOCKS, range(0x10A00, 0x12000), range(0x1E900, 0x1E960))
_PUNCTUATION = _characters(("P",), *_BLOCKS, range(0xFE30, 0xFE70), range(0xFF00, 0xFF66))
# These scripts have no spaces between words: Thai, Lao, Myanmar and Khmer; then kana and Han.
_ALPHABETS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_SYLLABLES = "\u3005-\u3007\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f"
UNSPACED = f"{_ALPHABETS}{_SYLLABLES}\U00020000-\U000323af"
# Words average about 4 letters, where a Chinese character counts as two. Clauses are far longer.
_MAX_MEAN_WORD_LENGTH = 7

MARK = re.compile(f"[{MARKS}]")
_JOINER = re.compile(rf"(?<=[^\W\x00-\u036f]|[{MARKS}])[\u200c\u200d]")
_CHARACTER = re.compile(f"[{UNSPACED}][{MARKS}]*")
_OF_ALPHABET = re.compile(f"[{_ALPHABETS}]")
_SPACE_BETWEEN = re.compile(rf"(?<=[{UNSPACED}])\s+(?=[{UNSPACED}])")
_AS_SPACES = str.maketrans(dict.fromkeys(_PUNCTUATION, " "))


def lacks_spaces(text: str) -> bool:
    """Returns whether the text is in a script such as Chinese, with no spaces between words."""
    if text.isascii():
        return False
    lengths = [length for length in map(_count_letters, text.split()) if length]
    return sum(lengths) > _MAX_MEAN_WORD_LENGTH * len(lengths)


def _count_letters(run: str) -> int:
    return sum(1 if _OF_ALPHABET.match(found) else 2 for found in _CHARACTER.findall(run))


def by_characters(text: str) -> str:
    """Puts spaces around each character of an unspaced script, together with its marks."""
    return _CHARACTER.sub(r" \g<0> ", text)


def without_joiners(text: str) -> str:
    """Takes out the zero-width joiners and non-joiners, which only choose a letter's shape."""
    return _JOINER.sub("", text)


def spaced(text: str) -> str:
    """Returns the text with spaces between its words, or its characters if it marks no words."""
    if text.isascii():
        return text
    text = without_joiners(text)
    return (by_characters(text) if lacks_spaces(text) else text).translate(_AS_SPACES)


def rejoined(text: str) -> str:
    """Removes the spaces from a text that was cut into characters, if its tokens stay the same."""
    joined = _SPACE_BETWEEN.sub("", text)
    return joined if spaced(joined).split() == spaced(text).split() else text
