"""Reading on the host's cores, beside the work of the devices."""

import contextlib
import functools
import os
import signal
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from absl import flags

from capera_jax.platforms import use_cpu_only

if TYPE_CHECKING:
    import grain  # Slow to import, and a model of supplied features captions without it.

MOST_THREADS = 64  # Each holds a decoder's frames, and all share one interpreter.


def cores() -> int:
    """Those that this process may use, which under Slurm are not all of the host's."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, MOST_THREADS)


@functools.cache
def decoders() -> ThreadPoolExecutor:
    """The threads that decode the clips of a batch side by side."""
    return ThreadPoolExecutor(cores())


def start_worker(worker: int, workers: int) -> None:
    """Leaves the accelerator, and the decision when to stop, to the process that trains."""
    # A scheduler signals every process of a job, and the loop needs batches until it has saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    use_cpu_only()


def read_ahead(
    read: Callable[[Any], Any], jobs: Sequence[Any], threads: int
) -> Generator[Any, None, None]:
    """`read(job)` for each job in order, done ahead on threads."""
    import grain

    if jobs:
        yield from prefetch(grain.MapDataset.source(jobs).map(read), threads)


def prefetch(
    elements: "grain.MapDataset",
    threads: int,
    workers: int = 0,
    send: Callable[[Any], Any] | None = None,
) -> Generator[Any, None, None]:
    """The elements in order, made ahead on threads, or in `workers` processes.

    `send` then takes each to the devices, on a thread of this process.
    """
    import grain

    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads)
    dataset = elements.to_iter_dataset(options)
    if workers:
        flags.FLAGS.mark_as_parsed()  # Grain reads absl's flags, which no notebook has parsed.
        dataset = dataset.mp_prefetch(grain.MultiprocessingOptions(workers), start_worker)
        # Batches go through pipes, since systemd removes a user's shared memory at logout.
        piped = grain.experimental.DatasetOptions(min_shm_size=2**62)
        dataset = grain.experimental.WithOptionsIterDataset(dataset, piped)
    if send:
        dataset = grain.experimental.ThreadPrefetchIterDataset(
            dataset.map(send), prefetch_buffer_size=2
        )
    with contextlib.closing(iter(dataset)) as iterator:
        yield from iterator
