"""Reads on the host's cores while the devices work."""

import functools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

MOST_THREADS = 64  # Each holds a decoder's frames, and all share one interpreter.
_limit = MOST_THREADS


def usable_cores() -> int:
    """Returns how many cores this process may use, which under Slurm are not all of the host's."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return count or 1


def cores() -> int:
    """Returns how many threads this process should compute on."""
    return min(usable_cores(), _limit)


def limit_cores(count: int) -> None:
    """Sizes our thread pools and XLA's for a share of the host. Call it before JAX computes."""
    global _limit
    _limit = min(count, MOST_THREADS)
    os.environ["PJRT_NPROC"] = str(count)


@functools.cache
def decoders() -> ThreadPoolExecutor:
    """Returns the threads that decode the clips of a batch side by side."""
    return ThreadPoolExecutor(cores())


def read_ahead(
    read: Callable[[Any], Any], jobs: Iterable[Any], threads: int
) -> Generator[Any, None, None]:
    """Yields `read(job)` for each job in order, while threads work on the jobs that follow."""
    pool, waiting = ThreadPoolExecutor(threads), deque[Future]()
    try:
        for job in jobs:
            waiting.append(pool.submit(read, job))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
