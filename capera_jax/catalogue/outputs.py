"""What is made from a catalogue for other programs. No model runs, and no footage is read."""

import contextlib
import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from capera_jax import files
from capera_jax.catalogue import store
from capera_jax.catalogue.contents import Contents
from capera_jax.catalogue.page import page
from capera_jax.catalogue.records import File
from capera_jax.catalogue.store import Store
from capera_jax.errors import printable, refuse_if, some
from capera_jax.media.tracks import Place
from capera_jax.report.page import pieces
from capera_jax.report.transcripts import PLACE, Caption, as_csv, as_json, inert, transcript

PAGE, TABLE, SUBTITLES = "index.html", "captions.csv", "subtitles"
GEOJSON, KML = "captions.geojson", "captions.kml"
COLUMNS = ("file", "start", "end", "caption", "logprob")
LONGEST_NAME = 255  # Bytes.
log = logging.getLogger(__name__)


def check_free(folder: Path) -> None:
    """Of files that `write` would replace, unless they are a catalogue's."""
    refuse_if(folder.exists() and not folder.is_dir(), f"{folder} is a file. --output is a folder.")
    present = files.names(folder)
    taken = sorted(present & {PAGE, TABLE, SUBTITLES, GEOJSON, KML})
    refuse_if(
        taken and store.NAME not in present,
        f"{folder} holds no catalogue, and its {some(taken)} would be replaced. Choose another "
        "--output.",
    )


def write(catalogue: Store, folder: Path) -> None:
    contents = Contents(catalogue)
    for partial in [*files.partials(folder), *files.partials(folder / SUBTITLES, deep=True)]:
        partial.unlink()  # A killed run left it.
    if contents.has_places:
        _write(folder / GEOJSON, _geojson(contents))
        _write(folder / KML, pieces("captions.kml", contents=contents, inert=inert))
    else:
        (folder / GEOJSON).unlink(missing_ok=True)
        (folder / KML).unlink(missing_ok=True)
        log.info("Places are left out, but %s still has them: do not send that.", store.NAME)
    _write(folder / TABLE, _table(contents))
    _write(folder / PAGE, page(contents, folder))
    _write_subtitles(catalogue, contents, folder / SUBTITLES)


def _write(path: Path, texts: Iterable[str]) -> None:
    with files.replacing(path) as file:
        file.writelines(text.encode() for text in texts)


def _table(contents: Contents) -> Iterator[str]:
    blank = dict.fromkeys(COLUMNS + PLACE if contents.has_places else COLUMNS)
    yield ",".join(blank) + "\r\n"
    for file, moment in contents.all_moments():
        yield as_csv([blank | moment.row(file.path)]).partition("\n")[2]


def _geojson(contents: Contents) -> Iterator[str]:
    def feature(kind: str, coordinates: Any, properties: dict[str, Any]) -> str:
        geometry = {"type": kind, "coordinates": coordinates}
        return as_json({"type": "Feature", "geometry": geometry, "properties": properties})

    def position(place: Place) -> list[float]:
        return [place.longitude, place.latitude]

    points = (
        feature("Point", position(moment.place), moment.row(file.path))
        for file, moment in contents.all_moments()
        if moment.place
    )
    lines = (
        feature("LineString", [*map(position, track)], _about(file))
        for file, track in contents.lines()
    )
    yield '{"type": "FeatureCollection", "features": ['
    for number, text in enumerate(itertools.chain(points, lines)):
        yield f"{',' if number else ''}\n{text}"
    yield "\n]}\n"


def _about(file: File) -> dict[str, Any]:
    return {
        "file": str(file.path),
        "start": 0.0,
        "end": file.duration,
        "filmed": file.filmed or None,
    }


def _write_subtitles(catalogue: Store, contents: Contents, folder: Path) -> None:
    """The catalogue lists what we wrote here, so that nothing else is ever removed."""
    names, earlier = _subtitle_names(contents), catalogue.setting(SUBTITLES, [])
    catalogue.remember(SUBTITLES, sorted({*earlier, *names}))
    for name in set(earlier) - names.keys():
        (folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # The folders above it go too, as far as they are empty.
            for parent in Path(name).parents:
                (folder / parent).rmdir()
    for name, file in names.items():
        said = [Caption("", m.start, m.end, m.caption, 0.0) for m in contents.moments(file)]
        text, path = "".join(transcript(said, "srt")).encode(), folder / name
        if not path.is_file() or path.read_bytes() != text:  # Each write waits for the disk.
            files.write_bytes(path, text)
    catalogue.remember(SUBTITLES, sorted(names))


def _subtitle_names(contents: Contents) -> dict[str, File]:
    """Players find `a.captions.srt` beside `a.mp4`, where `a.srt` would replace the flight log."""
    videos = [file for file in contents.files if file.duration and file.captioner]
    plain = [Path(contents.name(file.path)).with_suffix(".captions.srt") for file in videos]
    uses = Counter(str(name).casefold() for name in plain)
    names = {}
    for file, name in zip(videos, plain, strict=True):
        if uses[str(name).casefold()] > 1 or len(bytes(Path(name.name))) > LONGEST_NAME:
            tag = files.digest(file.path.name)[:8]
            name = name.with_name(f"{printable(file.path.stem[:32])}.{tag}.captions.srt")
        names[str(name)] = file
    return names
