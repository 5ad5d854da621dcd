"""A run's folder, or an export: where its files lie, and what it was trained with."""

import contextlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import to_settings
from capera_jax.config.settings import Settings
from capera_jax.errors import InputError, damaged, refuse_if
from capera_jax.parallel import hosts
from capera_jax.storage import checksums, files, locks

FORMAT = 1


class Workdir:
    def __init__(self, path: str | Path) -> None:
        self.path = files.location(path)
        self.record = self.path / "config.json"
        self.vocabulary = self.path / "vocabulary.json"
        self.captions = self.path / "training_captions.json"
        self.backbone = self.path / "backbone.safetensors"
        self.frozen = self.path / "frozen.safetensors"  # Only an export has it.
        self.exported = self.path / "model.safetensors"  # An export's, in place of checkpoints.
        self.card = self.path / "README.md"  # An export's.
        self.checkpoints = self.path / "checkpoints"
        self.finished = self.path / "finished"

    @property
    def model_files(self) -> list[Path]:
        return [
            self.record,
            self.vocabulary,
            self.captions,
            self.backbone,
            self.frozen,
            self.exported,
        ]

    def read(self) -> tuple[Settings, Provenance]:
        stored = self._stored()
        try:
            config, provenance = dict(stored["config"]), Provenance(**stored["provenance"])
        except (KeyError, TypeError, ValueError) as error:
            raise self._not_ours() from error
        for group in config.keys() - Settings.model_fields.keys():
            # Whoever wrote it had another family. That matters only if the model is of that family.
            if config.pop(group).get("enabled"):
                raise InputError(f"{self.path} is of the family {group}, which is not installed.")
        return to_settings(config), provenance

    def check_files(self, may_lack: Collection[Path] = ()) -> None:
        """Refuses a model whose files are not as they were written."""
        stored = self._stored()
        digests = stored.get("files", {}) if checksums.KEY in stored else {}
        for path in (self.path / name for name in checksums.changed(self.path, digests)):
            if path.exists():
                raise damaged(path)
            refuse_if(path not in may_lack, f"{path} is missing. Restore it from a copy.")

    def write(self, settings: Settings, provenance: Provenance) -> None:
        """With the checksums of the model's files that are there now."""
        names = [path.name for path in (self.vocabulary, self.captions, self.backbone)]
        digests = checksums.of_files(self.path, names)
        files.write_bytes(self.record, as_record(settings, provenance, digests))

    def finish(self, results: Iterable[str]) -> None:
        """Marks the run as scored, with the checksums of these files."""
        files.write_json(self.finished, checksums.of_files(self.path, results))

    def is_finished(self) -> bool:
        """Whether the run has been scored, and its results are as they were written."""
        try:
            return not checksums.changed(self.path, json.loads(self.finished.read_bytes() or "{}"))
        except (FileNotFoundError, ValueError):
            return False

    def _stored(self) -> dict[str, Any]:
        try:
            stored = json.loads(self.record.read_bytes())
            if stored["format"] > FORMAT:
                raise InputError(f"{self.path} was written by a newer capera_jax. Upgrade it.")
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
            raise self._not_ours() from error
        refuse_if(
            not checksums.is_intact(stored),
            f"{self.record} is damaged or was edited. Restore it from a copy; or, to keep an "
            f'edit, remove its "{checksums.KEY}".',
        )
        return stored

    def _not_ours(self) -> InputError:
        is_export = self.exported.exists() and self.vocabulary.exists()
        if self.record.exists() and (self.captions.exists() or is_export):
            return damaged(self.record)
        return InputError(
            f"{self.path} is not a workdir or an export: it has no config.json of ours.\n"
            "Give a folder that `train` wrote, such as runs/timesformer."
        )

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keeps other runs out. The leader holds the lock for all hosts."""
        with contextlib.ExitStack() as stack:
            hosts.on_leader(lambda: stack.enter_context(locks.lock(self.path)))
            yield


def as_record(settings: Settings, provenance: Provenance, digests: Mapping[str, str]) -> bytes:
    """The content of config.json. `digests` are those of the files beside it."""
    stored = {
        "format": FORMAT,
        "config": settings.model_dump(),
        "provenance": asdict(provenance),
        "files": digests,
    }
    return files.as_json(checksums.signed(stored))
