"""Reads MSVD (Chen and Dolan 2011): either lines of a clip and a caption, or the corpus CSV."""

import bisect
import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator

from capera_jax.annotations import values
from capera_jax.annotations.records import SPLITS, Annotations, Format, whole_clip
from capera_jax.errors import InputError
from capera_jax.storage.documents import Document

# A clip's name is its YouTube id, start and end, or else its number in the order of those names.
_CLIP = r"[\w-]{11}_\d+_\d+|vid\d+"
CLIP = re.compile(_CLIP)
_LINE = re.compile(rf"({_CLIP})(?:\s+(.*))?")
_LIST = re.compile(rf"(?:\s*+#.*+)*+\s*+(?:{_CLIP})[ \t]")
_CORPUS = re.compile(r'"?VideoID"?(?P<separator>[,;\t])"?Start"?\1"?End"?\1')
_MAPPING_FILE = "youtube_mapping.txt"
# The usual split (Venugopalan et al. 2015) takes 1,200, 100 and 670 clips in that order.
_FIRST_OF_VAL, _FIRST_OF_TEST = "bQJQGoJF7_k_162_169", "eyhzdC936uk_15_27"
FIRST_CLIPS = "-4wsuPCjDBc_5_15", _FIRST_OF_VAL, _FIRST_OF_TEST


def recognises(document: Document) -> bool:
    """Returns whether the file begins as one of MSVD's two formats does."""
    if document.path.is_dir():
        return False
    return bool(_CORPUS.match(document.text) or _LIST.match(document.text))


def read(document: Document) -> Annotations:
    """Returns the clips that have English captions, each in its usual split."""
    captions: dict[str, tuple[str, ...]] = defaultdict(tuple)
    header = _CORPUS.match(document.text)
    rows = _english_rows(document, header["separator"]) if header else _lines(document)
    for name, text, where in rows:
        captions[name] += values.optional_captions(text, where)
    mapping, files = document.path.with_name(_MAPPING_FILE), {}
    if mapping.is_file():
        files = {number: name for name, number, _ in _lines(Document(mapping))}
    return {
        name: whole_clip(texts, usual_split(name), files.get(name, ""))
        for name, texts in captions.items()
        if texts
    }


def _lines(document: Document) -> Iterator[tuple[str, str, str]]:
    """Yields each line's clip, its text, and its place for messages."""
    for number, line in enumerate(map(str.strip, document.text.split("\n")), 1):
        where = f"{document.path}, line {number}"
        if match := _LINE.fullmatch(line):
            yield match[1], match[2] or "", where
        elif line and not line.startswith("#"):
            raise InputError(f"{where}: expected an MSVD clip, such as vid7, and then its caption.")


def _english_rows(document: Document, separator: str) -> Iterator[tuple[str, str, str]]:
    reader = csv.DictReader(io.StringIO(document.text), restval="", delimiter=separator)
    try:
        for row in reader:
            if row["Language"].strip().lower() == "english":
                name = "{VideoID}_{Start}_{End}".format_map(row)
                yield name, row["Description"], f"{document.path}, line {reader.line_num}"
    except (KeyError, csv.Error) as error:
        raise InputError(
            f"{document.path}, line {reader.line_num}: expected MSVD's columns, with Language and "
            f"Description ({error})."
        ) from None


def usual_split(name: str) -> str:
    """Returns a clip's place in the usual split, by its number or else by the order of names."""
    if number := re.fullmatch(r"vid(\d{1,9})", name):
        return SPLITS[bisect.bisect((1201, 1301), int(number[1]))]
    return SPLITS[bisect.bisect((_FIRST_OF_VAL, _FIRST_OF_TEST), name)]


FORMAT = Format(recognises, read)
