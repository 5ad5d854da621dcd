"""Runs several generators ahead on threads, and yields their items in order, in bounded memory."""

import atexit
import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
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
    is_done: bool = False
    error: BaseException | None = None


def chain_ahead(
    producers: Iterable[Producer[T]], threads: int, most_bytes: int
) -> Generator[T, None, None]:
    """Yields all items of each producer in turn. About `most_bytes` of them are made ahead."""
    chain = _Chain[T](threads, most_bytes)
    atexit.register(chain.stop)  # A program may end without having taken all the items.
    try:
        for producer in producers:
            chain.begin(producer)
            while chain.is_full():
                yield from chain.take_first()
        while chain.waiting:
            yield from chain.take_first()
    finally:
        chain.stop()
        atexit.unregister(chain.stop)


class _Chain(Generic[T]):
    """Its threads are daemons. Python would wait at exit for a pool's, which may wait for room."""

    def __init__(self, threads: int, most_bytes: int) -> None:
        self.waiting = deque[Producer[T]]()
        self._unstarted = queue.SimpleQueue[Producer[T] | None]()
        self._changed, self._free_bytes, self._stopped = threading.Condition(), most_bytes, False
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def begin(self, producer: Producer[T]) -> None:
        with self._changed:
            self.waiting.append(producer)
        if not producer.inline:
            self._unstarted.put(producer)

    def is_full(self) -> bool:
        file_bytes = sum(producer.file_bytes for producer in self.waiting)
        return len(self.waiting) >= MOST_PRODUCERS or file_bytes > MOST_FILE_BYTES

    def take_first(self) -> Iterator[T]:
        first = self.waiting[0]
        yield from first.items if first.inline else self._drain(first)
        with self._changing():
            self.waiting.popleft()

    def stop(self) -> None:
        if threading.current_thread() in self._threads:
            # The garbage collector has run on a thread that may hold the locks needed below.
            threading.Thread(target=self.stop, daemon=True).start()
            return
        with self._changing():
            self._stopped = True
        for producer in self.waiting:
            producer.interrupt()
        for _ in self._threads:
            self._unstarted.put(None)
        for thread in self._threads:
            thread.join()

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with self._changed:
            yield
            self._changed.notify_all()

    def _drain(self, producer: Producer[T]) -> Iterator[T]:
        while True:
            with self._changing():
                self._changed.wait_for(lambda: producer.ready or producer.is_done)
                if not producer.ready:
                    break
                item, size = producer.ready.popleft()
                self._free_bytes += size
            yield item
        if producer.error:
            raise producer.error

    def _work(self) -> None:
        for producer in iter(self._unstarted.get, None):
            try:
                with contextlib.closing(producer.items):
                    self._fill(producer)
            except BaseException as error:
                producer.error = error
            with self._changing():
                producer.is_done = True

    def _fill(self, producer: Producer[T]) -> None:
        def may_go_on() -> bool:
            is_awaited = producer is self.waiting[0] and not producer.ready
            return self._stopped or is_awaited or self._free_bytes > 0

        while True:
            with self._changed:
                self._changed.wait_for(may_go_on)
            if self._stopped or (item := next(producer.items, None)) is None:
                return
            size = max(producer.nbytes(item), LEAST_ITEM_BYTES)
            with self._changing():
                producer.ready.append((item, size))
                self._free_bytes -= size
