"""The Ray actor that holds the models and reads files. It never opens the catalogue."""

import logging
import logging.handlers
import os
import queue
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import ray

from capera_jax.catalogue import database, findings
from capera_jax.catalogue.captioner_choice import CaptionerChoice
from capera_jax.catalogue.findings import Finding, PendingFile
from capera_jax.catalogue.kept_models import KeptModels
from capera_jax.catalogue.models import LoadedWeights, ModelOptions, Models
from capera_jax.catalogue.output_key import code_digest
from capera_jax.catalogue.planning import FilePlan
from capera_jax.catalogue.records import Copy, Method
from capera_jax.catalogue.scan import stamps_of
from capera_jax.catalogue.store import Store
from capera_jax.errors import InputError, refuse_if, translate_errors
from capera_jax.parallel import threads
from capera_jax.parallel.allocator import reuse_large_buffers
from capera_jax.storage.files import expanded

View = tuple[str, str, bool]  # The stamps of a file and of its logs, and whether it may be read.


@dataclass(frozen=True)
class Setup:
    """What a worker needs to load the models that the driver would, and what it must match."""

    model: str | None
    overrides: Mapping[str, str]
    captions: bool
    embedder: str | None
    on_load: Callable[[], None] | None
    settings: Mapping[str, Any]  # They are the catalogue's.
    moments: int
    method: Method
    code: str

    @classmethod
    def of(cls, catalogue: Store, options: ModelOptions) -> Self:
        """Returns the setup for a run. Paths become absolute, as workers start in other folders."""
        flags = CaptionerChoice().updated(options.model, options.overrides)
        models, embedder = Models(catalogue, options), options.embedder
        if embedder and expanded(embedder).exists():
            embedder = str(expanded(embedder).absolute())
        return cls(
            flags.model,
            flags.overrides,
            options.captions,
            embedder,
            options.on_load,
            settings=models.settings(),
            moments=catalogue.count_moments(),
            method=models.method,
            code=code_digest(),
        )


class Reply(NamedTuple):
    """The results of a call, with all that the driver needs to trust them and to report on them."""

    results: Sequence[Any]
    host: str
    views: Mapping[Path, View]  # They were taken after the work.
    weights: LoadedWeights
    seconds_loading: float
    warnings: Sequence[logging.LogRecord]
    was_restarted: bool


def view_of(path: Path) -> View:
    """Returns how a file looks from this machine."""
    return *stamps_of(path), os.access(path, os.R_OK)


class Worker:
    """Identifies and analyses the files that the driver names, one call at a time."""

    def __init__(self, setup: Setup, cores: int) -> None:
        """Ray calls this again whenever it restarts the worker, perhaps on another node."""
        self._setup, self._host = setup, socket.gethostname()
        threads.limit_cores(cores)
        if not ray.get_gpu_ids():  # The commands choose likewise for their own process.
            reuse_large_buffers()
        self._warnings = queue.SimpleQueue[logging.LogRecord]()
        handler = logging.handlers.QueueHandler(self._warnings)
        handler.setLevel(logging.WARNING)
        for name in ("capera_jax", "jax"):  # JAX warns if it cannot use the worker's GPU.
            logging.getLogger(name).addHandler(handler)
        kept = KeptModels(setup.embedder, setup.on_load)
        options = ModelOptions(setup.model, setup.overrides, setup.captions, kept)
        self._models = Models(_SettingsOnly(setup.settings, setup.moments), options)
        self._was_restarted = ray.get_runtime_context().was_current_actor_reconstructed
        self._reached: dict[Path, float] = {}

    def identify(self, files: Sequence[PendingFile]) -> Reply:
        """Gives a `Copy` or an `Unopened` for each file. This reads them into the node's cache."""
        self._check()
        found = threads.decoders().map(findings.identify, files)
        return self._reply(list(found), [file.path for file in files])

    def analyse(self, plans: Sequence[FilePlan], recognised: Sequence[Copy]) -> Reply:
        """Gives a `Finding` for each plan, and for each file that needs only its geotags read."""
        self._check()
        self._reached = {}
        try:
            with translate_errors():
                found = list(findings.analyse(plans, self._models, self._reached.__setitem__))
        except InputError as error:  # It is about the models, as a bad file gives a finding.
            raise InputError(f"On {self._host}: {error}") from error
        found += map(Finding.of, recognised)
        return self._reply(found, [finding.copy.path for finding in found])

    def reached(self) -> dict[Path, float]:
        """Returns up to which second each file is analysed. It is called during `analyse`."""
        return self._reached.copy()

    def _check(self) -> None:
        """Each call checks, since Ray passes on an error in `__init__` only as a traceback."""
        refuse_if(
            code_digest() != self._setup.code,
            f"{self._host} has another version of capera_jax than this machine. Install the same "
            "one on every node.",
        )
        refuse_if(
            self._models.method != self._setup.method,
            f"{self._host} has another captioner than this machine, or cannot see it. Put the "
            "model where every node sees it at the same path.",
        )

    def _reply(self, results: Sequence[Any], paths: Sequence[Path]) -> Reply:
        return Reply(
            results,
            self._host,
            views={path: view_of(path) for path in paths},
            weights=self._models.loaded_weights(),
            seconds_loading=self._models.seconds_loading,
            warnings=[self._warnings.get() for _ in range(self._warnings.qsize())],
            was_restarted=self._was_restarted,
        )


class _SettingsOnly(Store):
    """A catalogue in memory that has what the choice of models depends on, and no footage."""

    def __init__(self, settings: Mapping[str, Any], moments: int) -> None:
        connection = database.connect(":memory:", is_shared=True)
        connection.executescript(database.schema())
        super().__init__(connection)
        self._moments = moments
        for name, value in settings.items():
            self.remember(name, value)

    def count_moments(self) -> int:
        return self._moments
