"""Which model captions a catalogue, told without loading it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from capera_jax.config.config_files import DEFAULT_MODEL
from capera_jax.storage import files

PROMPT = "vlm.prompt"
MACHINE = ("mesh.", "decode.batch_size")
NO_EFFECT = ("cache_dir", *MACHINE)  # On what a caption says.


@dataclass(frozen=True)
class CaptionerChoice:
    """A catalogue keeps its own, so that a run without flags does not undo the last one's work."""

    model: str | None = None
    state: str = ""  # Of the model's folder or file when it was last used.
    overrides: Mapping[str, str] = field(default_factory=dict)

    def updated(self, model: str | None, overrides: Mapping[str, str]) -> Self:
        """Naming a model begins afresh. Otherwise the overrides add to the earlier ones."""
        overrides = {name: _anchored(name, value) for name, value in overrides.items()}
        if model is None:
            return type(self)(self.model, self._state_now(), {**self.overrides, **overrides})
        path = files.location(model)
        if not path.exists():  # The name of a packaged config.
            return type(self)(model, "", overrides)
        return type(self)(str(path), _state(path), overrides)

    def _state_now(self) -> str:
        """The model may have been trained further, or replaced, since it was named."""
        path = files.location(self.model) if self.model and self.state else None
        return _state(path) if path and path.exists() else self.state

    def without(self, *names: str) -> Self:
        kept = {name: value for name, value in self.overrides.items() if name not in names}
        return replace(self, overrides=kept)

    @property
    def digest(self) -> str:
        """It follows the model's content, so that moving the model costs nothing."""
        fields = {name: x for name, x in self.overrides.items() if not name.startswith(NO_EFFECT)}
        return files.digest([self.state or self.model or DEFAULT_MODEL.stem, fields])


def _anchored(name: str, value: str) -> str:
    """The next run may be in another working directory."""
    is_path = name == "cache_dir" or (name == "encoder.weights" and Path(value).exists())
    return str(files.location(value)) if is_path else value


def _state(model: Path) -> str:
    """An export's config.json has its files' checksums. A run that goes on gains checkpoints."""
    record = model / "config.json" if model.is_dir() else model
    steps = [sorted(files.names(folder)) for folder in sorted(model.glob("checkpoints/*"))]
    return files.digest([record.is_file() and files.file_digest(record), steps])
