"""Runs several generators ahead on threads, and yields their items in order, in bounded memory."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")
MOST_PRODUCERS = 32
# Producers are begun only while their files would still be in the system's cache of the disk.
MOST_FILE_BYTES = 1 << 30
LEAST_ITEM_BYTES = 1 << 20  # Smaller items count as this, so that their number is bounded too.


@dataclass(eq=False)
class Producer(Generic[T]):
    """A generator, such as the reading of one file."""

    items: Generator[T, None, None]
    nbytes: Callable[[T], int]
    interrupt: Callable[[], None]  # Another thread calls this to make the generator end soon.
    file_bytes: int = 0
    inline: bool = False  # Whether it must run on the consumer's thread, when its turn comes.
    ready: deque[tuple[T, int]] = field(default_factory=deque)  # Each item has its size.
    outcome: Future | None = None


def chain_ahead(
    producers: Iterable[Producer[T]], threads: int, most_bytes: int
) -> Generator[T, None, None]:
    """Yields all items of each producer in turn. About `most_bytes` of them are made ahead."""
    chain = _Chain[T](threads, most_bytes)
    try:
        for producer in producers:
            chain.begin(producer)
            while chain.is_full():
                yield from chain.take_first()
        while chain.waiting:
            yield from chain.take_first()
    finally:
        chain.stop()


class _Chain(Generic[T]):
    def __init__(self, threads: int, most_bytes: int) -> None:
        self.waiting = deque[Producer[T]]()
        self._pool, self._changed = ThreadPoolExecutor(threads), threading.Condition()
        self._free_bytes, self._stopped = most_bytes, False

    def begin(self, producer: Producer[T]) -> None:
        with self._changed:
            self.waiting.append(producer)
        if not producer.inline:
            producer.outcome = self._pool.submit(self._fill, producer)
            producer.outcome.add_done_callback(lambda _: self._notify())

    def is_full(self) -> bool:
        file_bytes = sum(producer.file_bytes for producer in self.waiting)
        return len(self.waiting) >= MOST_PRODUCERS or file_bytes > MOST_FILE_BYTES

    def take_first(self) -> Iterator[T]:
        first = self.waiting[0]
        yield from self._drain(first, first.outcome) if first.outcome else first.items
        with self._changed:
            self.waiting.popleft()
            self._changed.notify_all()

    def stop(self) -> None:
        self._stopped = True
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._notify()
        for producer in self.waiting:
            producer.interrupt()
        self._pool.shutdown()

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _drain(self, producer: Producer[T], outcome: Future) -> Iterator[T]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: producer.ready or outcome.done())
                if not producer.ready:
                    break
                item, size = producer.ready.popleft()
                self._free_bytes += size
                self._changed.notify_all()
            yield item
        outcome.result()  # It raises whatever the generator raised.

    def _fill(self, producer: Producer[T]) -> None:
        def may_go_on() -> bool:
            is_awaited = producer is self.waiting[0] and not producer.ready
            return self._stopped or is_awaited or self._free_bytes > 0

        with contextlib.closing(producer.items) as items:
            while True:
                with self._changed:
                    self._changed.wait_for(may_go_on)
                if self._stopped or (item := next(items, None)) is None:
                    return
                size = max(producer.nbytes(item), LEAST_ITEM_BYTES)
                with self._changed:
                    producer.ready.append((item, size))
                    self._free_bytes -= size
                    self._changed.notify_all()
