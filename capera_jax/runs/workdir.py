"""A run's folder, or an export: where its files lie, and what it was trained with."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from capera_jax import families, files, hosts, locks
from capera_jax.errors import InputError
from capera_jax.families.parts import Provenance
from capera_jax.runs.config import to_settings
from capera_jax.settings import Settings

FORMAT = 1


class Workdir:
    def __init__(self, path: str | Path) -> None:
        self.path = files.location(path)
        self.record = self.path / "config.json"
        self.vocabulary = self.path / "vocabulary.json"
        self.captions = self.path / "training_captions.json"
        self.backbone = self.path / "backbone.safetensors"
        self.exported = self.path / "model.safetensors"  # An export's, in place of checkpoints.
        self.checkpoints = self.path / "checkpoints"
        self.finished = self.path / "finished"

    def read(self) -> tuple[Settings, Provenance]:
        try:
            stored = json.loads(self.record.read_bytes())
            if stored["format"] > FORMAT:
                raise InputError(f"{self.path} was written by a newer capera_jax. Upgrade it.")
            config, provenance = dict(stored["config"]), Provenance(**stored["provenance"])
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.path} is not a workdir or an export: it has no config.json of ours.\n"
                "Give a folder that `train` wrote, such as runs/timesformer."
            ) from error
        for group in config.keys() - Settings.model_fields.keys() - families.by_group().keys():
            # Whoever wrote it had another family. That matters only if the model is of that family.
            if config.pop(group).get("enabled"):
                raise InputError(f"{self.path} is of the family {group}, which is not installed.")
        return to_settings(config), provenance

    def write(self, settings: Settings, provenance: Provenance) -> None:
        stored = {
            "format": FORMAT,
            "config": settings.model_dump(),
            "provenance": asdict(provenance),
        }
        files.write_json(self.record, stored)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keeps other runs out. The leader holds the lock for all hosts."""
        with contextlib.ExitStack() as stack:
            hosts.once(lambda: stack.enter_context(locks.lock(self.path)))
            yield
