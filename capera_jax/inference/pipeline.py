"""The one pipeline from files to results, which serves both `caption` and `index`.

    file -> one decoding -> events -> a sample for each reader -> batches -> each reader's model
            `------------- on threads, a few files ahead -----'   `-- on the calling thread --'

A new analysis is one more `Reader`. This module imports no JAX.
"""

import contextlib
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from capera_jax.errors import InputError
from capera_jax.media.spans import Span
from capera_jax.media.stream import FrameRequest
from capera_jax.parallel.interleaving import Producer, chain_ahead
from capera_jax.parallel.threads import cores

SAMPLE_BYTES = 256 << 20  # The limit on a batch's samples, and on those that are read ahead.
LONG_FILE_SECONDS = 300  # The end of a longer file ends a batch, so its work is stored at once.
MOST_FILES_AT_ONCE = 4  # Each has about four cores for its decoder's own threads.


class Footage(Protocol):
    """An open file or array: a `FrameStream`, or rows of supplied features."""

    @property
    def duration(self) -> float:
        """Its length in seconds, which is 0 for a photo."""

    @property
    def state(self) -> dict[object, Any]:
        """Readers keep here what they carry from one event to the next."""

    def expect(self, wanted: Iterable[FrameRequest]) -> None:
        """Has these frames kept as the decoder passes them."""

    def close(self) -> None:
        """Releases the file. Another thread may still be reading it."""


class Sample(Protocol):
    """What a reader takes from one event for its model."""

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""


class Reader(Protocol):
    """One analysis of events, such as their captions or their embeddings."""

    @property
    def batch_sizes(self) -> tuple[int, int]:
        """How many events it wants in its first batch, and in each later one."""

    def frames(self, footage: Any, span: Span) -> Iterable[FrameRequest]:
        """Returns the frames that `sample` will ask for, so that all readers share a decoding."""

    def sample(self, footage: Any, span: Span) -> Sample:
        """Reads an event. It is called for a file's events in order, usually on another thread."""

    def analyse(self, samples: Sequence[Any]) -> Iterable[Any]:
        """Gives a result for each sample of a batch, which may come from any files."""


# It yields the spans of some footage. Before each, it tells the callback which spans it foresees.
EventFinder = Callable[[Any, Callable[[Iterable[Span]], None]], Iterable[Span]]


@dataclass(frozen=True, eq=False)
class Job:
    """One file or array, and what is to be done with it."""

    path: Path  # With an array, this only names it.
    open: Callable[[], Footage]
    events: EventFinder
    readers: Sequence[Reader]
    skipped: Mapping[Reader, Container[Span]] = field(default_factory=dict)  # These are done.
    # Two threads must not start programs on the same devices, so such a job is not read ahead.
    runs_models_while_reading: bool = False
    is_array: bool = False
    file_bytes: int = 0  # If the caller has just read the file, its size limits the reading ahead.

    def readers_of(self, span: Span) -> list[Reader]:
        """Returns the readers that still have to analyse this span."""
        return [reader for reader in self.readers if span not in self.skipped.get(reader, ())]


class AnalysedEvent(NamedTuple):
    """An event with each reader's result. Until its batch has run, those are the samples."""

    job: Job
    span: Span
    results: dict[Reader, Any]


class EndOfFile(NamedTuple):
    """It follows the last event of a file, or the last before an error."""

    job: Job
    duration: float
    error: InputError | None = None


def failed_job(path: Path, error: InputError) -> Job:
    """Returns a job that only reports an error, once the files before it have had their turn."""

    def fail() -> Footage:
        raise error

    return Job(path, fail, lambda *_: (), [])


def analyse(jobs: Iterable[Job]) -> Generator[AnalysedEvent | EndOfFile, None, None]:
    """Yields each job's events and then its end, in order. A bad file stops no other.

    `jobs` is consumed on the calling thread, a few ahead of the results.
    """
    threads = min(max(cores() // 4, 1), MOST_FILES_AT_ONCE)
    with contextlib.closing(chain_ahead(map(_producer, jobs), threads, SAMPLE_BYTES)) as sampled:
        for batch in _batches(sampled):
            events = [item for item in batch if isinstance(item, AnalysedEvent)]
            for reader in _readers(events):
                own = [event.results for event in events if reader in event.results]
                results = reader.analyse([samples[reader] for samples in own])
                for samples, result in zip(own, results, strict=True):
                    samples[reader] = result
            yield from batch


def _producer(job: Job) -> Producer[AnalysedEvent | EndOfFile]:
    opened: list[Footage] = []

    def foresee(spans: Iterable[Span]) -> None:
        [footage] = opened
        wanted = ((reader, span) for span in spans for reader in job.readers_of(span))
        footage.expect(frame for reader, span in wanted for frame in reader.frames(footage, span))

    def read() -> Generator[AnalysedEvent | EndOfFile, None, None]:
        try:
            with contextlib.closing(job.open()) as footage:
                opened.append(footage)
                for span in job.events(footage, foresee):
                    samples = {one: one.sample(footage, span) for one in job.readers_of(span)}
                    yield AnalysedEvent(job, span, samples)
            end = EndOfFile(job, footage.duration)
        except InputError as error:
            end = EndOfFile(job, 0.0, error)
        while opened:
            opened.pop().state.clear()  # It may refer back to the footage, and so keep it alive.
        yield end

    def interrupt() -> None:
        for footage in opened[:]:
            footage.close()

    return Producer(read(), _nbytes, interrupt, job.file_bytes, job.runs_models_while_reading)


def _batches(
    items: Iterable[AnalysedEvent | EndOfFile],
) -> Iterator[list[AnalysedEvent | EndOfFile]]:
    """Groups the items. The first batch is small, so that the first results come soon."""
    batch: list[AnalysedEvent | EndOfFile] = []
    is_first = True
    for item in items:
        batch.append(item)
        events = [one for one in batch if isinstance(one, AnalysedEvent) and one.results]
        sizes = [reader.batch_sizes[0 if is_first else 1] for reader in _readers(events)]
        is_full = len(events) >= max(sizes, default=0) or sum(map(_nbytes, events)) >= SAMPLE_BYTES
        if is_full or (isinstance(item, EndOfFile) and item.duration > LONG_FILE_SECONDS):
            yield batch
            batch, is_first = [], is_first and not events
    yield batch


def _readers(events: Iterable[AnalysedEvent]) -> list[Reader]:
    return list(dict.fromkeys(reader for event in events for reader in event.results))


def _nbytes(item: AnalysedEvent | EndOfFile) -> int:
    samples = item.results.values() if isinstance(item, AnalysedEvent) else ()
    return sum(sample.nbytes for sample in samples)
