"""Writes a folder to send: a clip and a still of each hit, and a page and a table of them."""

import contextlib
import logging
import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path

from capera_jax.catalogue import export_folder
from capera_jax.catalogue.export_documents import PAGE, Entry, documents
from capera_jax.catalogue.records import Match
from capera_jax.errors import MediaError, first_few, printable, refuse_if
from capera_jax.media import transcoding
from capera_jax.media.jpeg.reading import read_jpeg
from capera_jax.pages.rendering import clock, counted, encoded
from capera_jax.progress import ProgressBar
from capera_jax.storage import files
from capera_jax.storage.public_names import file_name, public_id

_WORKERS = 2  # Each decodes and encodes on all cores. A second fills the first one's waits.
_PAGE_SIDE = 960  # The pixels on the longer side of a picture in the page.
_STEM_LETTERS = 40
_ENDS_AS_A_PATH = re.compile(r"[/\\][^/\\]*\.[A-Za-z]\w{1,3}$")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportResult:
    """What an export wrote. As a string, it is the line that the command prints.

    `missing` names each hit whose footage was offline or unreadable, so that it lacks a file.
    `unsure` and `rejected` count the moments that the sender may not have meant to send.
    """

    folder: Path
    page: Path
    clips: int
    stills: int
    missing: tuple[str, ...]
    unsure: int
    rejected: int

    def __str__(self) -> str:
        made = f"{counted(self.clips, 'clip')} and {counted(self.stills, 'still')}"
        line = f"Exported {made} to {printable(self.folder)}."
        doubts = {"not confident": self.unsure, "rejected": self.rejected}
        if listed := ", ".join(f"{count:,} {doubt}" for doubt, count in doubts.items() if count):
            line += f" Among them: {listed}."
        if not self.missing:
            return line
        hits = counted(len(self.missing), "hit")
        return f"{line} The footage of {hits} is offline or unreadable: {first_few(self.missing)}."


def check_free(folder: Path) -> None:
    """Refuses a folder that holds anything but an earlier export that nobody has changed."""
    export_folder.earlier_files(folder)


def write(found: Sequence[tuple[str, Match]], folder: Path, *, places: bool) -> ExportResult:
    """Exports matches, each given with the query that found it, in place of an earlier export.

    No file says where the footage was filmed unless `places` is True.
    """
    refuse_if(not found, "There is no hit to export.")
    entries, earlier = _entries(found, places), export_folder.earlier_files(folder)
    _check_nothing_is_lost(entries, folder, earlier)
    with export_folder.drafting(folder) as draft, _naming(draft, folder):
        entries = _write_all_media(entries, draft)
        _check_nothing_is_lost(entries, folder, earlier)
        for name, content in documents(entries, places).items():
            files.write_bytes(draft / name, content)
        keys = {name: _key(e.match) for e in entries for name in (e.clip, e.still) if name}
        export_folder.publish(draft, folder, keys)
    if earlier:
        log.info("The earlier export in %s was replaced.", printable(folder))
    clips, stills = sum(bool(e.clip) for e in entries), sum(bool(e.still) for e in entries)
    missing = tuple(_label(entry) for entry in entries if entry.problem)
    unsure = sum(not entry.match.confident for entry in entries)
    rejected = sum(entry.match.moment.mark == "rejected" for entry in entries)
    return ExportResult(folder, folder / PAGE, clips, stills, missing, unsure, rejected)


def _entries(found: Iterable[tuple[str, Match]], places: bool) -> list[Entry]:
    """Returns one entry for each moment. If some query is confident of it, only those count."""

    def weight(one: tuple[str, Match]) -> tuple[bool, bool]:
        return bool(one[0]), one[1].confident

    groups: dict[str, list[tuple[str, Match]]] = {}
    for query, match in found:
        groups.setdefault(_key(match), []).append((_public(query), match))
    entries = []
    for number, group in enumerate(groups.values(), 1):
        best = max(group, key=weight)
        queries = dict.fromkeys(one[0] for one in group if one[0] and weight(one) == weight(best))
        match = best[1]
        if not places:
            match = match._replace(moment=replace(match.moment, fix=None))
        entry = Entry(number, list(queries), match)
        entries.append(entry if match.footage.online else replace(entry, problem="offline"))
    return entries


def _key(match: Match) -> str:
    return files.digest([match.footage.digest, match.moment.start, match.moment.end])


def _public(query: str) -> str:
    """Returns a query as it is, or only the file's name if it is a path."""
    query = query.strip()
    is_path = public_id(query) != query or _ENDS_AS_A_PATH.search(query)
    return file_name(query) if is_path else query


def _label(entry: Entry) -> str:
    _, _, _, footage, moment = entry.match
    return f"{entry.source} at {clock(moment.start)}" if footage.duration else entry.source


def _check_nothing_is_lost(
    entries: Sequence[Entry], folder: Path, earlier: Mapping[str, export_folder.Listed]
) -> None:
    """Refuses to replace an earlier export that may hold the only copy of some footage."""
    if not earlier:
        return
    here = folder.resolve()
    refuse_if(
        any(entry.match.footage.path.parent.resolve() == here for entry in entries),
        f"The footage to export lies in {printable(folder)}. Export to another folder.",
    )
    kept = {(listed.moment, Path(name).suffix) for name, listed in earlier.items()}
    lost = [
        _label(entry)
        for entry in entries
        if entry.problem and (_key(entry.match), ".mp4" if entry.still else ".jpg") in kept
    ]
    refuse_if(
        lost,
        f"The earlier export in {printable(folder)} has {first_few(lost)}, whose footage is now "
        "offline or unreadable. Connect its drive, or export to another folder.",
    )


@contextlib.contextmanager
def _naming(draft: Path, folder: Path) -> Iterator[None]:
    """Makes an error name the user's folder, and not a draft that is gone by then."""
    try:
        yield
    except OSError as error:
        if error.errno and (not error.filename or draft.parent in Path(error.filename).parents):
            raise OSError(error.errno, error.strerror, str(folder)) from error
        raise


def _write_all_media(entries: Sequence[Entry], draft: Path) -> list[Entry]:
    """Returns the entries with their files. Any failure but of the footage stops all the work."""
    digits, stop = max(len(str(len(entries))), 2), threading.Event()
    with ThreadPoolExecutor(_WORKERS) as pool:
        try:
            jobs = [
                pool.submit(_write_media, entry, draft, _stem(entry, digits), stop)
                for entry in entries
            ]
            with ProgressBar(total=len(jobs), desc="exporting", unit="hit", leave=False) as bar:
                for job in as_completed(jobs):
                    job.result()
                    bar.update()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return [job.result() for job in jobs]


def _stem(entry: Entry, digits: int) -> str:
    """Returns a name such as 01_DJI_0042_1m05s. The number makes it unique, and never reserved."""
    _, _, _, footage, moment = entry.match
    name = unicodedata.normalize("NFC", footage.name.stem)[:_STEM_LETTERS]
    # Letters, their marks and digits are safe on every disk.
    letters = "".join(c if unicodedata.category(c)[0] in "LMN" or c == "-" else " " for c in name)
    start = ["{}m{:02}s".format(*divmod(int(moment.start), 60))] if footage.duration else []
    return "_".join([f"{entry.number:0{digits}}", *letters.split(), *start])


def _write_media(entry: Entry, draft: Path, stem: str, stop: threading.Event) -> Entry:
    """Writes the still and the clip, and returns the entry with what could be made."""
    _, time, _, footage, moment = entry.match
    if entry.problem:
        log.warning("%s is offline, so it has no clip or still.", printable(footage.path))
        return entry
    try:
        jpeg = transcoding.still(footage.path, time, place=moment.place)
        files.write_bytes(draft / f"{stem}.jpg", jpeg)
        entry = replace(entry, still=f"{stem}.jpg", picture=_for_the_page(jpeg))
        if footage.duration and not stop.is_set():
            span = moment.start, moment.end
            transcoding.write_clip(footage.path, draft / f"{stem}.mp4", span, moment.place, stop)
            entry = replace(entry, clip=f"{stem}.mp4")
    except MediaError as error:
        log.warning("%s Hit %d is exported without it.", error, entry.number)
        return replace(entry, problem="unreadable")
    return entry


def _for_the_page(jpeg: bytes) -> bytes:
    image = read_jpeg(jpeg)
    image.thumbnail((_PAGE_SIDE, _PAGE_SIDE))
    return encoded(image, "JPEG", quality=80)
