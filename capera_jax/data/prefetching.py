"""Makes batches ahead of the training step with Grain, on threads or in worker processes."""

import contextlib
import signal
from collections.abc import Callable, Generator
from typing import Any

import grain
from absl import flags

from capera_jax.parallel.devices import use_cpu_only


def start_worker(worker: int, workers: int) -> None:
    """Leaves the accelerator, and the decision when to stop, to the process that trains."""
    # A scheduler signals every process of a job, and the loop needs batches until it has saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    use_cpu_only()


def prefetch(
    elements: grain.MapDataset,
    threads: int,
    workers: int = 0,
    send: Callable[[Any], Any] | None = None,
) -> Generator[Any, None, None]:
    """Yields the elements in order, and makes them ahead on threads or in `workers` processes.

    `send` then takes each to the devices, on a thread of this process.
    """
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
