"""Tells whether a file is the one that was seen before, without reading all of it.

A file's stamp is its size and its time of change, and then a digest of samples of its content if
it is footage. FAT keeps local times, so all of a card's times shift with the zone or with daylight
saving. Only after such a shift are the samples read again, to tell the file from another card's.
"""

import io
import itertools
import os
import re
from pathlib import Path

from capera_jax.storage import files

SAMPLES, SAMPLE_BYTES = 16, 1 << 14
# Zones differ by whole quarters of an hour, from UTC-12 to UTC+14. These are in nanoseconds.
ZONE_STEP, MAX_SHIFT = 15 * 60 * 10**9, 26 * 3600 * 10**9
NO_LOG = "no log"


def stamp_of(path: Path | str) -> str:
    """Returns a file's size and modification time, which show whether it has changed."""
    status = os.stat(path)  # noqa: PTH116
    return f"{status.st_size} {status.st_mtime_ns}"


def with_samples(path: Path | str, stamp: str) -> str:
    """Adds to a file's stamp the digest of evenly spaced parts of it, from start to end."""
    with Path(path).open("rb", buffering=0) as file:
        last = max(file.seek(0, io.SEEK_END) - SAMPLE_BYTES, 0)
        content = b""
        for start in sorted({last * part // (SAMPLES - 1) for part in range(SAMPLES)}):
            file.seek(start)
            content += file.read(SAMPLE_BYTES)
    return f"{stamp} {files.bytes_digest(content)}"


def without_samples(stamp: str) -> str:
    """Returns the size and the time in a stamp."""
    return " ".join(stamp.split(" ")[:2])


def retimed(earlier: str, now: str) -> str:
    """Returns a stamp with the size and the time of `now`, and the samples of an earlier one."""
    return now + earlier.removeprefix(without_samples(earlier))


def has_stamp(path: Path | str, stamp: str) -> bool:
    """Returns whether a file is there and unchanged. It is opened only if its time has shifted."""
    try:
        return is_same_file(path, stamp_of(path), stamp)
    except OSError:
        return False


def is_same_file(path: Path | str, now: str, earlier: str) -> bool:
    """Returns whether a file, whose size and time are `now`, is the one with an earlier stamp."""
    before = without_samples(earlier)
    if now == before:
        return True
    could_be = earlier != before and _shift(before, now) is not None
    return could_be and with_samples(path, before) == earlier


def is_same_log(earlier: tuple[str, str], now: tuple[str, str]) -> bool:
    """Returns whether a video's logs are unchanged, given its stamp and theirs at two times.

    A log's time may shift just as its video's did. The version of our reader does not count.
    """
    if earlier[1] == now[1]:
        return True
    before, after = (re.sub(r"^v\d+ ", "", stamps[1]) or NO_LOG for stamps in (earlier, now))
    if before == after:
        return True
    logs = itertools.zip_longest(before.split(","), after.split(","), fillvalue="")
    shift = _shift(earlier[0], now[0])
    return shift is not None and all(_shift(*pair) == shift for pair in logs)


def _shift(before: str, after: str) -> int | None:
    """Returns how far a file's time has moved, if its size is the same and a zone explains that."""
    first, second = (re.match(r"(\d+) (-?\d+)", stamp) for stamp in (before, after))
    if not (first and second and first[1] == second[1]):
        return None
    shift = int(second[2]) - int(first[2])
    return shift if shift % ZONE_STEP == 0 and abs(shift) <= MAX_SHIFT else None
