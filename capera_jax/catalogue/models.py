"""The models of one `index` run. Each is loaded, and JAX imported, only when a file needs it."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from capera_jax.annotations.segments import Span
from capera_jax.catalogue.recipe import MACHINE, PROMPT, Recipe
from capera_jax.catalogue.records import Event, Method, Pictures
from capera_jax.catalogue.store import Store
from capera_jax.errors import refuse_if
from capera_jax.media.video import Frame, Video, clip_times
from capera_jax.report.page import encoded
from capera_jax.report.strips import thumbnail
from capera_jax.report.transcripts import Caption
from capera_jax.runs.config_files import DEFAULT_MODEL

if TYPE_CHECKING:
    from capera_jax.catalogue.embedder import Embedder
    from capera_jax.runs.captioner import Captioner

FRAME_SECONDS = 3.0  # An event has a frame embedded for each part of at most this length.


@dataclass(frozen=True)
class ModelOptions:
    """The flags that choose the models. None stands for what the catalogue last had."""

    model: str | None
    overrides: Mapping[str, str]
    captions: bool
    embedder: str | None


class Sample(NamedTuple):
    """An event's frames before they are embedded, and its thumbnail."""

    times: np.ndarray
    frames: Iterable[Frame]
    thumbnail: bytes


class Models:
    def __init__(
        self, catalogue: Store, options: ModelOptions, before_loading: Callable[[], None]
    ) -> None:
        self._catalogue, self._options, self._before_loading = catalogue, options, before_loading
        earlier = Recipe(**catalogue.setting("recipe", {}))
        self._recipe = earlier.updated(options.model, options.overrides).without(PROMPT)
        question = options.overrides.get(PROMPT, "")
        described = Method("answers" if question else "captions", self._recipe.digest, question)
        self.method = described if options.captions else Method("events")
        self.seconds_loading = 0.0

    def remember_choice(self) -> None:
        """Keeps this run's captioner for later runs, even if the catalogue had all of its work.

        It was then not loaded, so only the fields that are known to have made captions are kept.
        """
        if self.method.kind == "captions" and "_captioner" not in vars(self):
            unchecked = [name for name in self._options.overrides if name.startswith(MACHINE)]
            self._catalogue.remember("recipe", asdict(self._recipe.without(*unchecked)))

    def _remember_loaded(self) -> None:
        """A question and its fields are for one run, and must not change how all is captioned."""
        recipe, known = asdict(self._recipe), self._catalogue.setting("models", {})
        self._catalogue.remember("models", known | {self._recipe.digest: recipe})
        if self.method.kind == "captions":
            self._catalogue.remember("recipe", recipe)

    def find_events(self, path: Path) -> Iterator[Event]:
        """Yields a file's events as a captioner that needs no training finds them."""
        from capera_jax.events import shots
        from capera_jax.settings import DecodeSettings

        longest = DecodeSettings().longest_event
        if self._options.captions:
            longest = float(self._recipe.overrides.get("decode.longest_event", longest))
        with Video(path) as video:
            for start, end in shots.events(video, longest):
                yield Event(round(start, 3), round(end, 3))

    @property
    def files_at_once(self) -> int:
        """How many short files fill the devices. It is 1 until a model has opened them."""
        if not vars(self).keys() & {"_captioner", "_embedder"}:
            return 1
        from capera_jax.batching import is_one_cpu, window_sizes
        from capera_jax.sharding import host_mesh

        mesh = host_mesh()
        return 1 if is_one_cpu(mesh) else window_sizes(mesh.size)[1]

    def describe(self, path: Path, spans: Sequence[Span] = ()) -> Iterator[Event]:
        """Yields what the captioner says of these spans, or else of the events that it finds."""
        yield from _as_events(self._captioner.stream(path, segments=spans or None), spans)

    def describe_files(self, spans: Mapping[Path, Sequence[Span]]) -> dict[Path, list[Event]]:
        """Does what `describe` does for each file, in batches that the files share."""
        listed = {str(path): own for path, own in spans.items() if own}
        unlisted = [path for path, own in spans.items() if not own]
        captions = self._captioner.caption(list(listed), segments=listed) if listed else []
        captions += self._captioner.caption(unlisted) if unlisted else []
        return {
            path: list(_as_events((one for one in captions if one.file == str(path)), own))
            for path, own in spans.items()
        }

    def pictures(self, video: Video, span: Span) -> Pictures:
        [pictures] = self.embed([self.sample(video, span)])
        return pictures

    def sample(self, video: Video, span: Span) -> Sample:
        """The later frames are decoded only as they are taken, so the video must still be open."""
        embedder, (start, end) = self._embedder, span
        count = max(math.ceil((end - start) / FRAME_SECONDS), 1)
        times, middle = clip_times(start, end, count), count // 2
        frames = video.frames(times, embedder.size, embedder.resample)
        first_half = list(itertools.islice(frames, middle + 1))
        picture = encoded(thumbnail(video, times[middle]), "webp", quality=60)  # It is on the way.
        return Sample(np.array(times), itertools.chain(first_half, frames), picture)

    def embed(self, samples: Sequence[Sample]) -> list[Pictures]:
        """Embeds the frames of all the samples, in batches that they share."""
        if not samples:
            return []
        embeddings = self._embedder.frames(frame for one in samples for frame in one.frames)
        ends = np.cumsum([len(one.times) for one in samples])
        parts = zip(samples, np.split(embeddings, ends[:-1]), strict=True)
        return [Pictures(one.times, part, one.thumbnail) for one, part in parts]

    @cached_property
    def _embedder(self) -> "Embedder":
        with self._loading():
            from capera_jax.catalogue.embedder import Embedder

            embedder = Embedder.of(self._catalogue, self._options.embedder)
        embedder.record_in(self._catalogue)
        return embedder

    @cached_property
    def _captioner(self) -> "Captioner":
        model, remembered = self._recipe.model or DEFAULT_MODEL, self._recipe.overrides
        with self._loading():
            from capera_jax.runs.assembly import Assembly
            from capera_jax.runs.captioner import Captioner

            assembly = Assembly.open(model, self._options.overrides, "caption", remembered)
            refuse_if(
                assembly.family.parts.provenance.feature_width,
                f"{model} was trained on supplied features, and cannot read video. Choose "
                "another --model, or --nocaptions.",
            )
            captioner = Captioner(assembly, "best", auto="decode.window" not in remembered)
        self._remember_loaded()
        return captioner

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        began = time.monotonic()
        if not self.seconds_loading:
            self._before_loading()
        yield
        self.seconds_loading += time.monotonic() - began


def _as_events(captions: Iterable[Caption], spans: Sequence[Span]) -> Iterator[Event]:
    """Spans that were asked for are kept exactly, since they identify a catalogue's moments."""
    for number, said in enumerate(captions):
        span = spans[number] if spans else (said.start, said.end)
        yield Event(*span, said.caption, said.logprob)
