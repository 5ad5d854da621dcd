"""The parts of a workdir that only training uses: its lock, its record and its finished mark."""

import contextlib
import json
from collections.abc import Iterable, Iterator

from capera_jax.config.provenance import Provenance
from capera_jax.config.settings import Settings
from capera_jax.errors import first_few, refuse_if
from capera_jax.inference.model_folder import ModelFolder, as_record
from capera_jax.parallel import hosts
from capera_jax.storage import checksums, files, locks
from capera_jax.weights.checkpoints import saved_steps

OUTPUTS = {"vocabulary.json", "training_captions.json", "backbone.safetensors", "parameters.txt"}
OUTPUTS |= {"checkpoints", "metrics.jsonl", "predictions", "scores", "report.html", "finished"}


class RunFolder(ModelFolder):
    """A folder that a run writes to."""

    def has_begun(self) -> bool:
        """Returns whether the folder holds a run, which a command must resume and not replace."""
        # A finished run's scores outlive its checkpoints, which people delete to make room.
        has_scores = self.finished.exists() and self.record.exists()
        return has_scores or bool(saved_steps(self.checkpoints))

    def refuse_foreign_files(self) -> None:
        """Refuses a folder in which training would replace an export or another program's files."""
        refuse_if(
            self.exported.exists(),
            f"{self.path} holds an exported model. Choose another --workdir; to go on from "
            "these weights, name this folder in --config.train.start_from.",
        )
        if self.record.exists():
            self.read()  # This refuses another program's config.json.
            return
        taken = sorted(files.names(self.path) & OUTPUTS)
        refuse_if(
            taken,
            f"{self.path} is not a workdir, since it has no config.json, and training would "
            f"replace its {first_few(taken)}.\nChoose another --workdir, or restore that file.",
        )

    def write(self, settings: Settings, provenance: Provenance) -> None:
        """Writes config.json, with the checksums of the model's files that exist now."""
        names = [path.name for path in (self.vocabulary, self.captions, self.backbone)]
        digests = checksums.of_files(self.path, names)
        files.write_bytes(self.record, as_record(settings, provenance, digests))

    def finish(self, results: Iterable[str]) -> None:
        """Marks the run as scored, with the checksums of these files."""
        files.write_json(self.finished, checksums.of_files(self.path, results))

    def is_finished(self) -> bool:
        """Returns whether the run has been scored, and its results are as they were written."""
        try:
            return not checksums.changed(self.path, json.loads(self.finished.read_bytes() or "{}"))
        except (FileNotFoundError, ValueError):
            return False

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keeps other runs out of the folder. The leader holds the lock for all hosts."""
        with contextlib.ExitStack() as stack:
            hosts.on_leader(lambda: stack.enter_context(locks.lock(self.path)))
            yield
