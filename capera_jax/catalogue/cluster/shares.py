"""Shares out files by their length: the longest first, and short ones together."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

from capera_jax.catalogue import stamps
from capera_jax.catalogue.progress import EACH_FILE
from capera_jax.parallel.threads import cores, read_ahead

Twins = Sequence[Path]  # These files may be copies of one another, so one worker gets them all.
Share = Sequence[Twins]  # A worker takes one at a time, and the driver stores it when it is done.

# In seconds of footage. The most fills several of an accelerator's batches, and bounds what a kill
# loses. The least fills a first batch.
LEAST_WORK, MOST_WORK = 4 * EACH_FILE, 64 * EACH_FILE


def share_out(lengths: Mapping[Path, float], workers: int) -> list[Share]:
    """Returns the shares in their turn. They shrink towards the end, so workers end together."""
    groups = _twins(list(lengths))
    work = {twins[0]: lengths[twins[0]] + EACH_FILE for twins in groups}
    left = sum(work.values())
    shares: list[list[Twins]] = []
    room = 0.0
    for twins in sorted(groups, key=lambda twins: -work[twins[0]]):
        if room <= 0:
            shares.append([])
            room = min(max(left / (2 * max(workers, 1)), LEAST_WORK), MOST_WORK)
        shares[-1].append(twins)
        room -= work[twins[0]]
        left -= work[twins[0]]
    return list(shares)


def _twins(paths: Sequence[Path]) -> list[Twins]:
    """Groups the files that have the same size and the same samples, and keeps their order."""
    sizes = dict(zip(paths, read_ahead(_size, paths, cores()), strict=True))
    counts = Counter(sizes.values())
    alike = [path for path, size in sizes.items() if size and counts[size] > 1]
    samples = dict(zip(alike, read_ahead(_samples, alike, cores()), strict=True))
    groups = defaultdict[Hashable, list[Path]](list)
    for path in paths:
        groups[(sizes[path], samples[path]) if samples.get(path) else path].append(path)
    return list(groups.values())


def _size(path: Path) -> int:
    with contextlib.suppress(OSError):  # The worker reports it.
        return path.stat().st_size
    return 0


def _samples(path: Path) -> str:
    with contextlib.suppress(OSError):
        return stamps.with_samples(path, "")
    return ""
