"""Makes index.html, which shows the flights, their maps and their moments.

A small catalogue's page is one file. A large one's holds only the text that the filter needs. The
same sections then lie in scripts under page/, which are all that a page on a disk may load.
"""

import base64
import hashlib
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from capera_jax.catalogue.contents import Contents
from capera_jax.catalogue.page_maps import draw_map, label_marks
from capera_jax.catalogue.page_sections import Heading, Section, sections
from capera_jax.pages.rendering import data_uri, render, render_stream
from capera_jax.storage import files

PAGE, SIDE_FOLDER = "index.html", "page"
MAX_IN_ONE_FILE = 5000  # A page of this many moments has about 40 MB.
IN_A_SIDE_FILE = 50  # Short sections share a file, which has about this many moments.


def page_files(contents: Contents, folder: Path) -> Iterator[tuple[str, Iterable[str]]]:
    """Yields the name and the text of any files that the page needs, and then of index.html.

    The names and the links are relative to `folder`.
    """
    is_split = contents.count > MAX_IN_ONE_FILE
    most_photos = IN_A_SIDE_FILE if is_split else MAX_IN_ONE_FILE
    headings: list[Heading] = []
    listed, inline = [], []
    for batch in _batches(sections(contents, folder.resolve(), most_photos)):
        name = None
        if is_split:
            name, text = _side_file({one.heading.anchor: _parts(one) for one in batch})
            yield name, [text]
        else:
            inline += [_markup(section, with_thumbnails=True) for section in batch]
        for heading, tiles, _ in batch:
            headings.append(heading)
            listed.append([heading.anchor, name, heading.words, [tile.words for tile in tiles]])

    overview, overview_file = render(__package__, "catalogue.overview.html", rows=headings), ""
    if is_split:
        overview_file, text = _side_file(overview)
        yield overview_file, [text]
    script = render(__package__, "catalogue.js")
    yield (
        PAGE,
        render_stream(
            __package__,
            "catalogue.html",
            title=_title(contents.shared_folder),
            contents=contents,
            is_split=is_split,
            headings=headings,
            overview=overview,
            overview_file=overview_file,
            inline=inline,
            listed=listed,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        ),
    )


def _title(folder: Path) -> str:
    """Returns the card's name. Every camera calls the folder below it DCIM."""
    return Path(*itertools.takewhile(lambda part: part != "DCIM", folder.parts)).name or "Footage"


def _batches(all_sections: Iterable[Section]) -> Iterator[list[Section]]:
    """Groups sections. Each decides by itself whether it ends a batch, so a new one moves none."""
    batch = []
    for section in all_sections:
        batch.append(section)
        if zlib.crc32(section.heading.anchor.encode()) % IN_A_SIDE_FILE < len(section.tiles):
            yield batch
            batch = []
    if batch:
        yield batch


def _markup(section: Section, with_thumbnails: bool) -> str:
    drawn = draw_map(section.track, [tile.moment.place for tile in section.tiles])
    return render(
        __package__,
        "catalogue.section.html",
        heading=section.heading,
        tiles=section.tiles,
        map=drawn,
        labels=label_marks(drawn.marks) if drawn else [],
        with_thumbnails=with_thumbnails,
    )


def _parts(section: Section) -> dict[str, Any]:
    """Returns a section with its thumbnails apart, so that a browser parses only those it shows."""
    thumbnails = [data_uri(tile.moment.thumbnail, "webp") for tile in section.tiles]
    return {"markup": _markup(section, with_thumbnails=False), "thumbnails": thumbnails}


def _side_file(value: Any) -> tuple[str, str]:
    """Returns the name and the text of a script that hands a value to the page.

    It is named after its content, so a page that was left open never loads a later version.
    """
    text = f"document.currentScript.value = {json.dumps(value)};\n"
    return f"{SIDE_FOLDER}/{files.bytes_digest(text.encode())}.js", text
