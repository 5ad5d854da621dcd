"""The folder of a stored model, which is a run's workdir or an export, as inference reads it."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from capera_jax.config.config_files import is_config
from capera_jax.config.migration import FORMAT, migrate
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import read_settings, to_settings
from capera_jax.config.settings import Settings
from capera_jax.errors import InputError, damaged, refuse_if
from capera_jax.storage import checksums, files


class StoredConfig(NamedTuple):
    """What a model's config.json says of it."""

    settings: Settings
    provenance: Provenance


class ModelFolder:
    """The paths of a stored model's files, and the checked reading of its config.json."""

    def __init__(self, path: str | Path) -> None:
        self.path = files.location(path)
        self.record = self.path / "config.json"
        self.vocabulary = self.path / "vocabulary.json"
        self.captions = self.path / "training_captions.json"
        self.backbone = self.path / "backbone.safetensors"
        # Only an export has these three, and only a run has the two after them.
        self.frozen = self.path / "frozen.safetensors"
        self.exported = self.path / "model.safetensors"
        self.card = self.path / "README.md"
        self.checkpoints = self.path / "checkpoints"
        self.finished = self.path / "finished"

    @property
    def model_files(self) -> list[Path]:
        """The files that make up the model, other than its checkpoints."""
        weights = [self.backbone, self.frozen, self.exported]
        return [self.record, self.vocabulary, self.captions, *weights]

    def read(self) -> StoredConfig:
        """Returns the model's settings and provenance, whichever release stored them."""
        try:
            stored = migrate(self._stored())
            config, provenance = stored["config"], Provenance(**stored["provenance"])
        except (KeyError, TypeError, ValueError) as error:
            raise self._not_ours() from error
        for group in config.keys() - Settings.model_fields.keys():
            # Another installation's family matters only if the model is of that family.
            if config.pop(group).get("enabled"):
                raise InputError(f"{self.path} is of the family {group}, which is not installed.")
        return StoredConfig(to_settings(config), provenance)

    def check_files(self, may_lack: Collection[Path] = ()) -> None:
        """Refuses a model whose files are not as they were written."""
        stored = self._stored()
        digests = stored.get("files", {}) if checksums.KEY in stored else {}
        for path in (self.path / name for name in checksums.changed(self.path, digests)):
            if path.exists():
                raise damaged(path)
            refuse_if(path not in may_lack, f"{path} is missing. Restore it from a copy.")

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


def as_record(settings: Settings, provenance: Provenance, digests: Mapping[str, str]) -> bytes:
    """Returns the content of config.json, given the digests of the files beside it."""
    stored = {
        "format": FORMAT,
        "config": settings.model_dump(),
        "provenance": asdict(provenance),
        "files": digests,
    }
    return files.as_json(checksums.signed(stored))


def model_settings(model: str | Path) -> Settings:
    """Returns the settings of a workdir, an export or a config, without loading any weights."""
    return read_settings(model) if is_config(model) else ModelFolder(model).read().settings
