"""Reads a file of retrieval queries, each of which is a sentence about one video."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from capera_jax.annotations import spreadsheets, values
from capera_jax.annotations.by_id import SUFFIXES
from capera_jax.annotations.columns import normalise_heading
from capera_jax.annotations.readers import read_annotations
from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.storage.documents import Document

Queries = dict[str, list[str]]  # The sentences about each video, by its name.

# In order of preference, since a table may also have an `id` that numbers its rows.
_NAME_HEADINGS = (
    re.compile(r"(video_|image_)?file_?name"),
    re.compile(r"path|(file|video|image|clip)(_?(id|name|path|file))?"),
    re.compile(r"id|name"),
)
_SENTENCE_HEADING = re.compile(r"(query|queries|captions?|sentences?|descriptions?|text)(_?\d+)?")


def read_queries(path: Path) -> Queries:
    """Reads a table of videos and sentences, with or without a header, or a JSON caption file."""
    document = Document(path)
    queries: Queries = defaultdict(list)
    if re.match(r"\s*(\{|\[\s*\{)", document.text):
        for name, video in read_annotations(path).items():
            texts = [text for event in video.events for text in event.captions]
            queries[name] += values.captions(texts, f"{path}, {name}")
    else:
        for name, sentences in _rows(document):
            queries[name] += sentences
    refuse_if(
        not queries, f"{path} holds no queries. Give each line a video, a tab and a sentence."
    )
    return dict(queries)


def by_video_id(queries: Queries, ids: Collection[str], where: str) -> Queries:
    """Puts the queries under the ids that they mean. A name may lack its folder or its suffix."""
    by_stem = defaultdict(list)
    for id in ids:
        by_stem[_folder_and_stem(id)[1]].append(id)
    found: Queries = defaultdict(list)
    unknown = []
    for name, sentences in queries.items():
        folder, stem = _folder_and_stem(name)
        exact = [id for id in by_stem[stem] if values.video_id(id, "") == values.video_id(name, "")]
        meant = exact or [
            id for id in by_stem[stem] if not folder or _folder_and_stem(id)[0] in ("", folder)
        ]
        refuse_if(
            len(meant) > 1,
            f"The query about {first_few([name])} may mean {first_few(meant)}. Write it in full.",
        )
        if meant:
            found[meant[0]] += sentences
        else:
            unknown.append(name)
    refuse_if(
        unknown,
        f"{len(unknown):,} of the {len(queries):,} videos that the queries name are not in "
        f"{where}: {first_few(unknown, 3)}. Its ids are like {first_few(list(ids)[:1])}. Correct "
        "or remove those lines, or choose another --split.",
    )
    return dict(found)


def _folder_and_stem(name: str) -> tuple[str, str]:
    folder, _, file = values.video_id(name, "").rpartition("/")
    path = PurePosixPath(file)
    return folder, path.stem if path.suffix.lower() in SUFFIXES else file


def _rows(document: Document) -> Iterator[tuple[str, tuple[str, ...]]]:
    text, path = document.text, document.path
    has_header = spreadsheets.find_header(text, _is_header)
    rows = (
        spreadsheets.table_rows(text, path, _is_header)
        if has_header
        else spreadsheets.headless_rows(text, path, ["video", "query"])
    )
    for line, pairs in rows:
        where, cells = f"{path}, line {line}", [(normalise_heading(h), cell) for h, cell in pairs]
        name = dict(cells)[_name_heading([key for key, _ in cells])]
        given = [cell for key, cell in cells if cell and _SENTENCE_HEADING.fullmatch(key)]
        if not (name and given):
            raise InputError(f"{where}: expected a video's name, a tab, and a sentence about it.")
        for cell in given:
            yield name, values.captions(spreadsheets.as_list(cell, where), where)


def _name_heading(keys: Sequence[str]) -> str:
    return next((key for pattern in _NAME_HEADINGS for key in keys if pattern.fullmatch(key)), "")


def _is_header(cells: Sequence[str]) -> bool:
    keys = list(map(normalise_heading, cells))
    return bool(_name_heading(keys)) and any(map(_SENTENCE_HEADING.fullmatch, keys))
