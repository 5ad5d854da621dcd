"""MSVD's captions (Chen and Dolan 2011): lines of a clip and a sentence, or the whole corpus."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator

from capera_jax.annotations import values
from capera_jax.annotations.records import Annotations, Format, whole_clip
from capera_jax.errors import InputError
from capera_jax.storage.documents import Document

# A clip is named by its YouTube id, start and end; or by its place in the order of those names.
_CLIP = r"[\w-]{11}_\d+_\d+|vid\d+"
CLIP = re.compile(_CLIP)
_LINE = re.compile(rf"({_CLIP})(?:\s+(.*))?")
_LIST = re.compile(rf"(?:\s*+#.*+)*+\s*+(?:{_CLIP})[ \t]")
_CORPUS = re.compile(r'"?VideoID"?(?P<separator>[,;\t])"?Start"?\1"?End"?\1')
_NUMBERS = "youtube_mapping.txt"
# The usual split (Venugopalan et al. 2015) takes 1,200, 100 and 670 clips in that order.
_FIRST_OF_VAL, _FIRST_OF_TEST = "bQJQGoJF7_k_162_169", "eyhzdC936uk_15_27"
FIRST_CLIPS = "-4wsuPCjDBc_5_15", _FIRST_OF_VAL, _FIRST_OF_TEST


def recognises(document: Document) -> bool:
    if document.path.is_dir():
        return False
    return bool(_CORPUS.match(document.text) or _LIST.match(document.text))


def read(document: Document) -> Annotations:
    captions: dict[str, tuple[str, ...]] = defaultdict(tuple)
    header = _CORPUS.match(document.text)
    rows = _english_rows(document, header["separator"]) if header else _lines(document)
    for name, text, where in rows:
        captions[name] += values.optional_captions(text, where)
    numbers, files = document.path.with_name(_NUMBERS), {}
    if numbers.is_file():
        files = {number: name for name, number, _ in _lines(Document(numbers))}
    return {
        name: whole_clip(texts, usual_split(name), files.get(name, ""))
        for name, texts in captions.items()
        if texts
    }


def _lines(document: Document) -> Iterator[tuple[str, str, str]]:
    """Each line's clip, its text and its place."""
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
    if number := re.fullmatch(r"vid(\d{1,9})", name):
        return "train" if int(number[1]) <= 1200 else "val" if int(number[1]) <= 1300 else "test"
    return "train" if name < _FIRST_OF_VAL else "val" if name < _FIRST_OF_TEST else "test"


FORMAT = Format(recognises, read)
