"""Reads the captions of anyone's own files, from `metadata.jsonl` or `metadata.csv`."""

import difflib
import functools
import logging
import math
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capera_jax.annotations import documents, spreadsheets, values
from capera_jax.annotations.official import stable_fraction
from capera_jax.annotations.records import Event
from capera_jax.errors import InputError, some

log = logging.getLogger(__name__)

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
_FILES = ("metadata.jsonl", "metadata.csv", "metadata.tsv")
_IS_TABLE = {".csv": True, ".tsv": True, ".json": False, ".jsonl": False}
_NAME_KEYS = ("file_name", "filename", "video_file_name", "image_file_name")
_CAPTION_KEY = re.compile(r"(caption|captions|text)(_?\d+)?")
_KEYS = (*_NAME_KEYS, "split", "start", "end")
# What spreadsheets, R and pandas put where there is no value.
_BLANK = re.compile(r"(?i)-?|n/?a|<na>|nan|null|none|#n/a|#(name\?|ref!|value!|error!|div/0!)")
_DECIMAL_COMMA = re.compile(r"(.*[.:]\d+|0|\d{4,}),\d+|[\d\s]+,(\d\d?|\d{4,})")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

_Fields = dict[str, Any]


@dataclass(frozen=True)
class Row:
    """All that the metadata says of one file. A whole clip is an event that ends at inf."""

    file_name: str
    split: str
    events: tuple[Event, ...]


def read_metadata(source: Path) -> list[Row]:
    """One row for each file, in order of first mention, from a metadata file or its folder."""
    spans: dict[str, dict[tuple[float, float], tuple[str, ...]]] = {}
    splits: dict[str, str] = {}
    found = metadata_files(source)
    if bare := [folder for folder, path in found.items() if not path]:
        log.warning("In %s, %s has no metadata file and is left out.", source, some(bare))
    for folder, path in found.items():
        if not path:
            continue
        records = _records(path)
        times = (fields.get(key) for _, fields in records for key in ("start", "end"))
        decimal_comma = any(_DECIMAL_COMMA.fullmatch(str(time)) for time in times)
        for where, fields in records:
            name = _file_name(fields, folder, where)
            if (split := _split(fields, where)) and splits.setdefault(name, split) != split:
                raise InputError(
                    f"{where}: {name} is in both {splits[name]} and {split}. Choose one."
                )
            events, span = spans.setdefault(name, {}), _span(fields, decimal_comma, where)
            events[span] = events.get(span, ()) + _captions(fields, where)
    placed = _splits_by_folder(spans) | splits
    if placed and (unplaced := [name for name in spans if name not in placed]):
        log.warning("%s gives no split for %s, so a hash of the name does.", source, some(unplaced))
    return [
        Row(
            name,
            placed.get(name) or _hashed_split(name),
            tuple(Event(*span, captions) for span, captions in sorted(events.items())),
        )
        for name, events in spans.items()
    ]


def is_table(path: Path) -> bool:
    """Whether a file is CSV rather than JSON: by its name, or failing that by how it starts."""
    if (suffix := path.suffix.lower()) in _IS_TABLE:
        return _IS_TABLE[suffix]
    return path.is_file() and not documents.read_text(path).lstrip().startswith(("{", "["))


def describes_a_file(headings: Iterable[str]) -> bool:
    """Whether these columns or keys include a file's name and a caption."""
    keys = set(map(_key, headings))
    return not keys.isdisjoint(_NAME_KEYS) and any(map(_CAPTION_KEY.fullmatch, keys))


def metadata_files(source: Path) -> dict[str, Path | None]:
    """By the folder within the source that their paths start from. A split's may have none."""
    if source.is_file() or (source.suffix.lower() in _IS_TABLE and not source.is_dir()):
        return {"": source}
    if path := _file_in(source):
        return {"": path}
    folders = [
        folder.relative_to(source).as_posix()
        for folder in sorted([*source.glob("*/"), *source.glob("data/*/")])
        if folder.name.lower() in SPLIT_NAMES
    ]
    found = {folder: _file_in(source / folder) for folder in folders}
    if not any(found.values()):
        others = [path.name for path in sorted(source.glob("[Mm]etadata*"))]
        raise InputError(
            f"There is no {source / 'metadata.jsonl'} or metadata.csv"
            + (f", only {some(others)}" if others else "")
            + ". Write one beside your clips, with a line for each, like\n"
            '  {"file_name": "clips/0001.mp4", "caption": "a boat leaves the harbour"}\n'
            "or a table with the columns file_name and caption, "
            "and name its folder: --config.data.source=DIR"
        )
    return found


def _file_in(folder: Path) -> Path | None:
    paths = sorted(path for path in folder.glob("*.*") if path.name.lower() in _FILES)
    if len(paths) > 1:
        both = " and ".join(path.name for path in paths)
        raise InputError(f"{folder} holds {both}. Keep one, or give the path of the file to use.")
    return paths[0] if paths else None


def _records(path: Path) -> list[tuple[str, _Fields]]:
    """Each entry's place and fields, alike for both formats. A blank field is None."""
    text = documents.read_text(path)
    table = is_table(path)
    rows = spreadsheets.table_rows(text, path, describes_a_file) if table else _objects(text, path)
    records = []
    for line, pairs in rows:
        where = f"{path}, line {line}"
        fields: _Fields = {}
        for heading, value in pairs:
            if (key := _key(heading)) in fields and _is_read(key):
                raise InputError(f"{where}: {key!r} occurs twice. Rename or remove one.")
            value = value.strip() if isinstance(value, str) else value
            fields[key] = None if _BLANK.fullmatch(str(value)) else value
        if any(fields.values()):
            records.append((where, fields))
    if not records:
        raise (
            _no_rows(text, path)
            if table
            else InputError(f'{path} has no rows like {{"file_name": "a.mp4", "caption": "..."}}.')
        )
    _warn_of_near_misses({key for _, fields in records for key in fields}, path)
    return records


def _objects(text: str, path: Path) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    for line, value in documents.json_values(text, path):
        if not isinstance(value, dict):
            form = '{"file_name": "a.mp4", "caption": "..."}'
            raise InputError(f"{path}, line {line}: expected {form}.")
        yield line, list(value.items())


def _no_rows(text: str, path: Path) -> InputError:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    likely = (pair for pair in lines if re.search(r"(?i)file.?name|caption|text", pair[1]))
    number, line = next(likely, lines[0] if lines else (1, ""))
    return InputError(
        f"{path}, line {number}: expected the headings file_name and caption (or captions, or "
        f"text) with rows below them; found {line[:80]!r}."
    )


@functools.lru_cache
def _key(heading: str) -> str:
    """One spelling for "File Name", "file-name", "fileName" and "Start (s)"."""
    heading = re.sub(r"[(\[](s|secs?|seconds)[)\]]", "", heading.lower())
    return "_".join(re.findall(r"[^\W_]+", heading))


def _is_read(key: str) -> bool:
    return key in _KEYS or bool(_CAPTION_KEY.fullmatch(key))


def _warn_of_near_misses(keys: set[str], path: Path) -> None:
    """`start_time` may be a time in the file, or in the video that the file was cut from."""
    absent = [key for key in ("split", "start", "end") if key not in keys]
    for key in sorted(keys):
        meant = [word for word in absent if word in key.split("_") or key == f"{word}time"]
        if meant := meant or difflib.get_close_matches(key, absent, cutoff=0.8):
            log.warning("%s: %r is ignored. If it means %r, rename it.", path, key, meant[0])


def _file_name(fields: _Fields, folder: str, where: str) -> str:
    name = next((fields[key] for key in _NAME_KEYS if key in fields), None)
    if not isinstance(name, str):
        raise InputError(f'{where}: "file_name" must give the path of a video or photo.')
    return posixpath.normpath(posixpath.join(folder, name.replace("\\", "/")))


def _captions(fields: _Fields, where: str) -> tuple[str, ...]:
    """From one column, or from numbered ones such as caption_1 and caption_2."""
    keys = [key for key in fields if _CAPTION_KEY.fullmatch(key)]
    given = [key for key in keys if fields[key] not in (None, [])]
    if not keys or sum(key.isalpha() for key in given) > 1:
        found = ", ".join(fields)
        raise InputError(f"{where}: expected one of caption, captions, text; found {found}.")
    texts = []
    for value in (fields[key] for key in given):
        value = spreadsheets.listed(value, where) if isinstance(value, str) else value
        texts += value if isinstance(value, list) else [value]
    return values.captions(texts, where)


def _split(fields: _Fields, where: str) -> str | None:
    if (name := fields.get("split")) is None:
        return None
    if str(name).lower() not in SPLIT_NAMES:
        raise InputError(f"{where}: the split is {name!r}. Use train, val or test.")
    return SPLIT_NAMES[name.lower()]


def _splits_by_folder(names: Iterable[str]) -> dict[str, str]:
    """Hugging Face's layout. A train/ folder alone is only where it keeps an undivided set."""
    splits = {}
    for name in names:
        folder, slash, _ = name.removeprefix("data/").lower().partition("/")
        if not (slash and folder in SPLIT_NAMES):
            return {}
        splits[name] = SPLIT_NAMES[folder]
    return {} if set(splits.values()) == {"train"} else splits


def _hashed_split(name: str) -> str:
    fraction = stable_fraction(name)
    return "train" if fraction < 0.8 else "val" if fraction < 0.9 else "test"


def _span(fields: _Fields, decimal_comma: bool, where: str) -> tuple[float, float]:
    if fields.get("start", 0) is None and fields.get("end") is not None:
        raise InputError(f"{where}: the event has an end but its start is blank. Give both.")
    start, end = (
        default if fields.get(key) is None else _time(fields[key], decimal_comma, where)
        for key, default in (("start", 0.0), ("end", math.inf))
    )
    if not 0 <= start <= end:
        raise InputError(f"{where}: an event cannot run from {start:g} s to {end:g} s.")
    return start, end


def _time(value: Any, decimal_comma: bool, where: str) -> float:
    """`decimal_comma` says that some time in the file, such as 1,5, can only be read with one."""
    if not isinstance(value, str):
        return values.seconds(value, where)
    text = re.sub(r"(?<=\d)\s*(s|secs?|seconds?)$|(?<=\d)[\s'](?=\d{3}\b)", "", value)
    if _THOUSANDS.fullmatch(text) and ("," in text) != decimal_comma:
        whole, part = re.split("[.,]", text)
        raise InputError(
            f"{where}: {value!r} may mean {whole}{part} s or {whole}.{part} s. "
            "Write times with a decimal point and no thousands separator."
        )
    if re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+", text):
        text = text.replace(",", "")
    elif _DECIMAL_COMMA.fullmatch(text) or (decimal_comma and _THOUSANDS.fullmatch(text)):
        text = text.replace(".", "").replace(",", ".")
    return values.seconds(text, where)
