"""Loads the models of an `index` run, and imports JAX, only when a file needs them."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from capera_jax.catalogue.captioner_choice import PROMPT, CaptionerChoice, is_machine_field
from capera_jax.catalogue.kept_models import KeptModels
from capera_jax.catalogue.picture_reader import PictureReader
from capera_jax.catalogue.records import Method
from capera_jax.catalogue.store import Store
from capera_jax.config.config_files import DEFAULT_MODEL
from capera_jax.errors import refuse_if
from capera_jax.inference import events
from capera_jax.inference.pipeline import EventFinder, Job
from capera_jax.media.spans import Span
from capera_jax.storage import files

if TYPE_CHECKING:
    from capera_jax.inference.answers.reader import AnswerReader
    from capera_jax.inference.caption_reader import CaptionReader


@dataclass(frozen=True)
class ModelOptions:
    """What chooses a run's models, and holds them. None stands for what the catalogue last had."""

    model: str | None
    overrides: Mapping[str, str]
    captions: bool
    kept: KeptModels
    # `kept` was made with these, and a cluster's worker makes its own.
    embedder: str | None = None
    on_load: Callable[[], None] | None = None


class LoadedWeights(NamedTuple):
    """Identifies the weights that a process has loaded. Each is None until it has."""

    embedder: Mapping[str, str] | None = None  # It is the catalogue's setting of that name.
    captioner: str | None = None


class Models:
    """Gives the readers and the jobs of one run, and records in the catalogue what made them."""

    def __init__(self, catalogue: Store, options: ModelOptions) -> None:
        self._catalogue, self._options = catalogue, options
        earlier = CaptionerChoice(**catalogue.setting("recipe", {}))
        self._choice = earlier.updated(options.model, options.overrides).without(PROMPT)
        question = options.overrides.get(PROMPT, "")
        described = Method("answers" if question else "captions", self._choice.digest, question)
        self.method = described if options.captions else Method("events")
        self.seconds_loading = 0.0
        self._loaded_on: dict[str, tuple[str, str]] = {}  # A worker's host, and its digest.

    def remember_choice(self) -> None:
        """Keeps this run's captioner for later runs, even if the catalogue had all of its work.

        It was then not loaded, so only the fields that are known to have made captions are kept.
        """
        is_loaded = "captioner" in vars(self) or "captioner" in self._loaded_on
        if self.method.kind == "captions" and not is_loaded:
            unchecked = set(filter(is_machine_field, self._options.overrides)) - {"cache_dir"}
            self._catalogue.remember("recipe", asdict(self._choice.without(*unchecked)))

    def settings(self) -> dict[str, Any]:
        """Returns the catalogue's settings that choose the models."""
        return {name: self._catalogue.setting(name, {}) for name in ("recipe", "embedder")}

    def loaded_weights(self) -> LoadedWeights:
        """Returns which weights this process has loaded so far."""
        embedder = self._catalogue.setting("embedder") if "pictures" in vars(self) else None
        if "captioner" not in vars(self):
            return LoadedWeights(embedder)
        provenance = self.captioner.loaded.family.components.provenance
        return LoadedWeights(embedder, provenance.weights_digest or "")

    def adopt(self, weights: LoadedWeights, host: str) -> None:
        """Records the models that a worker has loaded, unless they differ from another worker's."""
        if weights.embedder and self._is_first("SigLIP", weights.embedder["digest"], host):
            self._catalogue.remember("embedder", weights.embedder)
        if weights.captioner is not None and self._is_first("captioner", weights.captioner, host):
            self._remember_loaded()

    def _is_first(self, model: str, digest: str, host: str) -> bool:
        """Returns whether no worker has had this model yet, and refuses other weights for it."""
        is_first = model not in self._loaded_on
        first_host, first_digest = self._loaded_on.setdefault(model, (host, digest))
        refuse_if(
            digest != first_digest,
            f"{host} has other weights for the {model} than {first_host}. Give every node the "
            "same files, or name a hub model with its commit, as in owner/name@commit.",
        )
        return is_first

    def _remember_loaded(self) -> None:
        """A question and its fields are for one run, and must not change how all is captioned."""
        choice, known = asdict(self._choice), self._catalogue.setting("models", {})
        self._catalogue.remember("models", known | {self._choice.digest: choice})
        if self.method.kind == "captions":
            self._catalogue.remember("recipe", choice)

    @property
    def shots(self) -> EventFinder:
        """Finds a file's events as a captioner that needs no training does, with no model."""
        from capera_jax.config.settings import DecodeSettings

        longest = DecodeSettings().longest_event
        if self._options.captions:
            longest = float(self._choice.overrides.get("decode.longest_event", longest))
        return events.at_shots(longest)

    @property
    def takes_windows(self) -> bool:
        """Whether the user chose equal windows in place of the events that are found."""
        return "decode.window" in self._choice.overrides

    def caption_job(self, path: Path, spans: Sequence[Span]) -> Job:
        """Returns the job of captioning these spans of a file, or without any all of its events."""
        reader = self.captioner
        if spans:
            return reader.job(path, events.listed(spans))
        if self.takes_windows:
            return reader.job(path, events.in_windows(reader.loaded.settings.decode.window))
        return reader.job(path, reader.found_events)

    @cached_property
    def pictures(self) -> PictureReader:
        """The reader that embeds frames. Its weights are read when it first has some."""
        with self._loading():
            from capera_jax.catalogue.embedder_choice import record_embedder

            cache_dir, dtype = map(self._choice.overrides.get, ("cache_dir", "dtype"))
            embedder = self._options.kept.embedder(self._catalogue, cache_dir, dtype)
        record_embedder(self._catalogue, embedder)
        return PictureReader(embedder)

    @cached_property
    def captioner(self) -> "CaptionReader | AnswerReader":
        """The reader that captions events, or answers the question."""
        key = files.digest([asdict(self._choice), self.method.question])
        with self._loading():
            from capera_jax.inference.answers.reader import reader_for

            reader = self._options.kept.captioner(key, self._load_captioner)
        self._remember_loaded()
        return reader_for(reader, embedder=lambda: self.pictures.embedder)

    def _load_captioner(self) -> "CaptionReader":
        from capera_jax.inference.caption_reader import CaptionReader
        from capera_jax.inference.opening import open_model

        model, remembered = self._choice.model or DEFAULT_MODEL, self._choice.overrides
        loaded = open_model(model, self._options.overrides, "caption", remembered)
        refuse_if(
            loaded.family.components.provenance.feature_width,
            f"{model} was trained on supplied features, and cannot read video. Choose "
            "another --model, or --nocaptions.",
        )
        _, variables = loaded.restore()
        return CaptionReader(loaded, variables)

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        began = time.monotonic()
        self._options.kept.prepare()
        yield
        self.seconds_loading += time.monotonic() - began
