"""Reads the captions of a user's own files from `metadata.jsonl` or `metadata.csv`."""

import logging
import math
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from capera_jax.annotations import spreadsheets, values
from capera_jax.annotations.columns import (
    Columns,
    Fields,
    choose_columns,
    has_name_and_caption,
    is_standard,
    normalise_heading,
)
from capera_jax.annotations.labels import labels_by_span, warn_of_spellings
from capera_jax.annotations.records import Annotation, Annotations, Event, Format
from capera_jax.annotations.splits import (
    SPLIT_NAMES,
    by_folder,
    hashed_split,
    implied_by_folders,
    parse_split,
)
from capera_jax.errors import InputError, first_few
from capera_jax.storage.documents import Document, NotJson

log = logging.getLogger(__name__)

_FILES = ("metadata.jsonl", "metadata.csv", "metadata.tsv")
_IS_TABLE = {".csv": True, ".tsv": True, ".json": False, ".jsonl": False}
# Spreadsheets, R and pandas write these where there is no value.
_BLANK = re.compile(r"(?i)-?|n/?a|<na>|nan|null|none|#n/a|#(name\?|ref!|value!|error!|div/0!)")
_ROW = '{"file_name": "a.mp4", "caption": "..."}'

_Span = tuple[float, float]


def recognises(document: Document) -> bool:
    """Returns whether this is a folder, a table, JSON Lines, or JSON rows of file names."""
    if document.path.is_dir() or _is_table(document):
        return True
    try:
        first = first_row(document)
    except NotJson as error:  # The file is not one JSON value, but each line may be.
        return "Extra data" in str(error) or document.path.suffix.lower() == ".jsonl"
    return bool(first) and "image_id" not in first  # COCO's rows may have a file_name too.


def first_row(document: Document) -> Fields:
    """Returns the first row of a JSON file if it has a file name and a caption, or else {}."""
    content = document.json
    first = content[0] if isinstance(content, list) and content else content
    return first if isinstance(first, dict) and has_name_and_caption(first) else {}


def read(document: Document) -> Annotations:
    """Reads a metadata file or its folder. Each file's path is its id, and each gets a split."""
    captions: dict[str, dict[_Span, tuple[str, ...]]] = {}
    labels: dict[tuple[str, _Span], list[str]] = {}
    splits: dict[str, str] = {}
    implied: dict[str, str] = {}
    unused_spans: dict[str, _Span | None] = {}
    for folder, file in _documents(document).items():
        rows = _rows(file)
        columns = choose_columns([fields for _, fields in rows], file.path)
        times = (time for _, fields in rows for span in _times(fields, columns) for time in span)
        decimal_comma = any(map(spreadsheets.shows_decimal_comma, times))
        for where, fields in rows:
            name = _file_name(fields, columns, folder, where)
            split = parse_split(fields.get(columns.split), where)
            if split and splits.setdefault(name, split) != split:
                raise InputError(
                    f"{where}: {name} is in both {splits[name]} and {split}. Choose one."
                )
            if (value := fields.get(columns.implied_split)) is not None:
                implied.setdefault(name, str(value))
            unused_spans[name] = _unused_span(fields, columns, decimal_comma)
            by_span = captions.setdefault(name, {})
            in_row = _events(fields, columns, decimal_comma, where)
            row_labels = labels_by_span(fields.get(columns.label), len(in_row))
            for (span, texts), classes in zip(in_row, row_labels, strict=True):
                by_span[span] = by_span.get(span, ()) + texts
                if classes:
                    labels.setdefault((name, span), []).extend(classes)
    warn_of_spellings((label for own in labels.values() for label in own), document.path)

    splits = by_folder(captions) | splits
    if len(splits) < len(captions):
        implied = implied_by_folders(captions) | implied
    with_split = splits.keys() | implied.keys()
    if with_split and (without_split := [name for name in captions if name not in with_split]):
        message = "%s gives no split for %s. Assigning 80/10/10 by a hash of each name."
        log.warning(message, document.path, first_few(without_split))
    videos = {}
    for name, by_span in captions.items():
        events = tuple(Event(*span, by_span[span]) for span in sorted(by_span))
        video = Annotation(events, split=splits.get(name), unused_span=unused_spans[name])
        by_event = (labels.get((name, span), ()) for span in sorted(by_span)) if labels else ()
        if any(distinct := tuple(tuple(dict.fromkeys(own)) for own in by_event)):
            video = replace(video, labels=distinct)
        if not video.split:
            video = replace(
                video,
                split=hashed_split(name),
                split_is_assigned=True,
                implied_split=implied.get(name),
            )
        videos[name] = video
    return videos


def root(source: Path) -> Path:
    """Returns the folder that the paths in a metadata file, or a folder's, start from."""
    return source.parent if source.is_file() else source


def spelled_on_disk(root: Path, name: str) -> str:
    """Returns the name in the Unicode form that is on disk. Copying from a Mac changes it."""
    if name.isascii():
        return name
    spellings = [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
    # Unlike Path.exists, it does not raise for a name that is too long or may not be read.
    found = (each for each in spellings if os.path.exists(root / each))  # noqa: PTH110
    return next(found, name)


def metadata_files(source: Path) -> dict[str, Path | None]:
    """Returns each metadata file by its subfolder. A split's folder without one has None."""
    if not source.is_dir() and (source.exists() or source.suffix.lower() in _IS_TABLE):
        return {"": source}
    found = files_in(source)
    if not any(found.values()):
        others = [path.name for path in sorted(source.glob("[Mm]etadata*"))]
        raise InputError(
            f"There is no {source / 'metadata.jsonl'} or metadata.csv"
            + (f", only {first_few(others)}" if others else "")
            + ". Write one beside your clips, with a line for each, like\n"
            '  {"file_name": "clips/0001.mp4", "caption": "a boat leaves the harbour"}\n'
            "or a table with the columns file_name and caption, "
            "and name its folder: --config.data.source=DIR\n"
            "A benchmark's caption files are found under their published names. If you have "
            "renamed one, give its path."
        )
    return found


def files_in(source: Path) -> dict[str, Path | None]:
    """Returns what `metadata_files` does, but accepts a folder that has no metadata."""
    if path := _file_in(source):
        return {"": path}
    folders = [
        folder.relative_to(source).as_posix()
        for folder in sorted([*source.glob("*/"), *source.glob("data/*/")])
        if folder.name.lower() in SPLIT_NAMES
    ]
    return {folder: _file_in(source / folder) for folder in folders}


def _file_in(folder: Path) -> Path | None:
    candidates = folder.glob("[Mm][Ee][Tt][Aa]*")  # A folder may hold a million clips.
    paths = sorted(path for path in candidates if path.name.lower() in _FILES)
    if len(paths) > 1:
        both = " and ".join(path.name for path in paths)
        raise InputError(f"{folder} holds {both}. Keep one, or give the path of the file to use.")
    return paths[0] if paths else None


def _documents(source: Document) -> dict[str, Document]:
    found = metadata_files(source.path)
    if found == {"": source.path}:
        return {"": source}
    if without_file := [folder for folder, path in found.items() if not path]:
        log.warning(
            "In %s, %s has no metadata file and is left out.", source.path, first_few(without_file)
        )
    return {folder: Document(path) for folder, path in found.items() if path}


def _is_table(document: Document) -> bool:
    """Returns whether a file is CSV rather than JSON, by its suffix or else by its start."""
    if (suffix := document.path.suffix.lower()) in _IS_TABLE:
        return _IS_TABLE[suffix]
    return not document.text.lstrip().startswith(("{", "["))


def _rows(document: Document) -> list[tuple[str, Fields]]:
    """Returns the place and the fields of each row that is not blank, in a table or in JSON."""
    path, is_table = document.path, _is_table(document)
    if is_table:
        raw_rows = spreadsheets.table_rows(document.text, path, has_name_and_caption)
    else:
        raw_rows = _json_rows(document)
    rows = []
    for line, pairs in raw_rows:
        where = f"{path}, line {line}"
        fields = _fields(pairs, where)
        if any(fields.values()):
            rows.append((where, fields))
    if not rows:
        raise (
            _missing_header_error(document)
            if is_table
            else InputError(f"{path} has no rows like {_ROW}.")
        )
    return rows


def _json_rows(document: Document) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    for line, value in document.json_values():
        if not isinstance(value, dict):
            raise InputError(f"{document.path}, line {line}: expected {_ROW}.")
        yield line, list(value.items())


def _fields(pairs: Iterable[tuple[str, Any]], where: str) -> Fields:
    fields: dict[str, Any] = {}
    for heading, value in pairs:
        key = normalise_heading(heading) or repr(heading)
        if key in fields and is_standard(key):
            raise InputError(f"{where}: {key!r} occurs twice. Rename or remove one.")
        value = value.strip() if isinstance(value, str) else value
        fields[key] = None if _BLANK.fullmatch(str(value)) else value
    return fields


def _missing_header_error(document: Document) -> InputError:
    lines = [pair for pair in enumerate(document.text.split("\n"), 1) if pair[1].strip()]
    likely = [pair for pair in lines if re.search(r"(?i)file.?name|caption|text", pair[1])]
    number, line = (likely or lines or [(1, "")])[0]
    return InputError(
        f"{document.path}, line {number}: expected the headings file_name and caption (or "
        f"captions, or text) with rows below them; found {line[:80]!r}."
    )


def _file_name(fields: Fields, columns: Columns, folder: str, where: str) -> str:
    name = next((fields[key] for key in columns.names if key in fields), None)
    if not isinstance(name, str):
        raise InputError(f'{where}: "file_name" must give the path of a video or photo.')
    values.check_text(name, where)
    return posixpath.normpath(posixpath.join(folder, name.replace("\\", "/")))


def _captions(fields: Fields, columns: Columns, where: str) -> tuple[str, ...]:
    """Returns a row's captions from one column, or from numbered ones such as caption_1."""
    keys = [key for key in fields if key in columns.captions]
    given = [key for key in keys if fields[key] not in (None, [])]
    unnumbered = [key for key in given if key.isalpha()]
    if not keys or len(unnumbered) > 1:
        found = ", ".join(fields)
        raise InputError(f"{where}: expected one of caption, captions, text; found {found}.")
    texts = []
    for value in (fields[key] for key in given):
        value = spreadsheets.as_list(value, where) if isinstance(value, str) else value
        texts += value if isinstance(value, list) else [value]
    return values.captions(texts, where)


def _times(fields: Fields, columns: Columns) -> list[tuple[Any, Any]]:
    """Returns the start and the end, or the length, of each event in a row, unparsed."""
    if columns.span:
        cell = fields.get(columns.span)
        return [(None, None)] if cell is None else spreadsheets.as_spans(cell)
    return [(fields.get(columns.start), fields.get(columns.end or columns.length))]


def _events(
    fields: Fields, columns: Columns, decimal_comma: bool, where: str
) -> list[tuple[_Span, tuple[str, ...]]]:
    """Returns a row's spans with their captions. A list of spans has one caption for each."""
    times, texts = _times(fields, columns), _captions(fields, columns, where)
    if not times:
        cell = fields[columns.span]
        raise InputError(f"{where}: {columns.span} is {cell!r}. Give a start and an end: [0, 4.5].")
    has_blank_start = columns.start in fields and fields[columns.start] is None
    if has_blank_start and fields.get(columns.end) is not None:
        raise InputError(f"{where}: the event has an end but its start is blank. Give both.")
    spans = [_span(*pair, bool(columns.length), decimal_comma, where) for pair in times]
    if len(spans) == 1:
        return [(spans[0], texts)]
    if len(spans) != len(texts):
        raise InputError(f"{where}: {len(spans)} spans but {len(texts)} captions.")
    return [(span, (text,)) for span, text in zip(spans, texts, strict=True)]


def _unused_span(fields: Fields, columns: Columns, decimal_comma: bool) -> _Span | None:
    unused = columns.unused_times
    if not unused or None in (times := _times(fields, unused)[0]):
        return None
    try:
        return _span(*times, bool(unused.length), decimal_comma, "")
    except InputError:  # A column that is not used may hold anything.
        return None


def _span(first: Any, second: Any, is_length: bool, decimal_comma: bool, where: str) -> _Span:
    start = 0.0 if first is None else spreadsheets.seconds(first, decimal_comma, where)
    end = math.inf if second is None else spreadsheets.seconds(second, decimal_comma, where)
    if is_length:
        end = round(start + end, 6)
    if not 0 <= start <= end:
        raise InputError(f"{where}: an event cannot run from {start:g} s to {end:g} s.")
    return start, end


FORMAT = Format(recognises, read)
