"""Where `caption` writes, and which files it never replaces."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import srt

from capera_jax.errors import InputError, refuse_if
from capera_jax.inference.captions import Caption
from capera_jax.media import finding
from capera_jax.media.flight_logs import TELEMETRY
from capera_jax.storage import files

_FOOTAGE = finding.VIDEO_SUFFIXES | finding.PHOTO_SUFFIXES | finding.RAW_SUFFIXES
log = logging.getLogger(__name__)


@dataclass
class Tally:
    """How the files of a run have fared so far."""

    inputs: int
    failed: int = 0
    captions: int = 0

    def report(self, error: InputError) -> None:
        log.error("%s", error)
        self.failed += 1

    def count(self, captions: Iterable[Caption]) -> Iterator[Caption]:
        for caption in captions:
            self.captions += 1
            yield caption


def check_target(target: Path, overwrite: bool) -> None:
    if not target.exists():
        return
    refuse_if(target.is_dir(), f"{target} is a folder. Give --output the name of a file.")
    refuse_if(
        _is_flight_log(target.resolve()),
        f"{target} is a drone's flight log, which is never replaced. Choose another name, such "
        f"as --output={target.with_name(f'{target.stem}.captions.srt')}",
    )
    refuse_if(
        target.resolve().suffix.lower() in _FOOTAGE | finding.FEATURE_SUFFIXES,
        f"{target} is footage or features, which are never replaced. Choose another --output.",
    )
    refuse_if(not overwrite, f"{target} exists. Choose another --output, or add --overwrite.")
    refuse_if(not os.access(target, os.W_OK), f"{target} is read-only. Choose another --output.")


def _is_flight_log(path: Path) -> bool:
    """A log may be broken or of an unknown make, so beside footage only subtitles are not one."""
    if path.suffix.lower() != ".srt" or not path.is_file():
        return False
    text = path.read_text("utf-8-sig", errors="replace")
    if TELEMETRY.search(text):
        return True
    namesakes = (other for other in path.parent.iterdir() if other.stem == path.stem)
    return any(other.suffix.lower() in _FOOTAGE for other in namesakes) and not _is_prose(text)


def _is_prose(subtitles: str) -> bool:
    try:
        said = "".join(cue.content for cue in srt.parse(subtitles))
    except (srt.SRTParseError, srt.TimestampParseError):
        return False
    return 5 * sum(map(str.isdigit, said)) < len(said)


def write(texts: Iterable[str], target: Path | None, overwrite: bool, tally: Tally) -> None:
    """Stdout, a pipe or a device gets each text as it comes. A file appears when it is whole."""
    if not target or (target.exists() and not target.is_file()):
        with target.open("w", encoding="utf-8") if target else contextlib.nullcontext() as stream:
            for text in texts:
                print(text, end="", file=stream, flush=True)
        return
    with contextlib.suppress(_NoBetter), files.atomic_write(target.resolve()) as file:
        for text in texts:
            file.write(text.encode())
            file.flush()  # So that a full disk shows at once.
        check_target(target, overwrite)  # It may have appeared meanwhile.
        _settle(target, tally)


def _settle(target: Path, tally: Tally) -> None:
    """Unreadable inputs must not cost the captions that an earlier run made of them."""
    if tally.failed == tally.inputs and target.exists():
        log.warning("No file could be read to its end, so %s stays as it was.", target)
        raise _NoBetter
    if not tally.captions:
        raise _NoBetter
    if tally.failed and target.exists():
        _keep_a_copy(target)


class _NoBetter(Exception):
    """What was written is not to take the target's place."""


def _keep_a_copy(target: Path) -> None:
    names = (f"{target.name}.{number}.bak" for number in itertools.count(1))
    copy = files.first_unused(map(target.with_name, names))
    files.copy(target, copy)
    log.warning("Not every file could be read, so the earlier %s is kept as %s.", target, copy.name)
