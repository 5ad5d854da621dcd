"""Tells which fields of a config the user chose, and refuses those that the model would not read.

`Family.ignored_fields` says which fields a model does not read. Only the user's own are refused,
since a packaged recipe's values may lose their effect when the recipe is adapted.
"""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from capera_jax import families
from capera_jax.config.config_files import BASED_ON, Config, as_dict
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import (
    Overrides,
    expand_overrides,
    flat_fields,
    flat_overrides,
    read_settings,
)
from capera_jax.config.settings import Ignored, Settings
from capera_jax.errors import InputError, refuse_if
from capera_jax.storage.files import expanded

VIDEO_ONLY = ("capera", "synthetic")  # Data of any other format may supply features instead.


@dataclass(frozen=True)
class UserFields:
    """A command's settings, with the names of the fields that the user chose."""

    settings: Settings
    as_written: Settings  # The settings before the overrides.
    recipe: str  # The packaged recipe that the config is built on, or "" for none.
    chosen: Sequence[str]  # Every field that is overridden, or that differs from the recipe.
    # The next two hold the chosen fields that ask for something new, and so must have an effect.
    overridden: Sequence[str]
    written: Sequence[str]

    @classmethod
    def of(
        cls,
        config: Config,
        overrides: Overrides,
        row: Overrides = None,
        stored: Settings | None = None,
    ) -> Self:
        """Reads a config, with its overrides and the fields of any sweep's `row`.

        `stored` holds the settings of a run that is being resumed. Its values are never refused,
        so that a run which began with an ignored field still resumes with the same command.
        """
        config, overrides, row = as_dict(config), flat_overrides(overrides), flat_overrides(row)
        as_written = settings = read_settings(config, row | overrides)
        with contextlib.suppress(InputError):  # A config may be valid only with its overrides.
            as_written = read_settings(config, row)
        recipe = config.get(BASED_ON, "")
        values, packaged = flat_fields(settings), flat_fields(read_settings(recipe or {}))
        differing = [name for name in values if values[name] != packaged.get(name)]
        chosen = sorted({*differing, *expand_overrides(row | overrides)})

        defaults, before = flat_fields(Settings()), flat_fields(stored) if stored else {}
        new = {name for name in values if not _is_stored(values[name], before.get(name))}
        overridden = [name for name in switched_on(overrides) if name in new]
        written = [
            name
            for name in differing
            if name in new
            and name not in expand_overrides(overrides)
            and values[name] not in (defaults.get(name), "")
        ]
        return cls(settings, as_written, recipe, chosen, overridden, written)

    def ignored(self, provenance: Provenance | None = None) -> Ignored:
        """Returns the user's fields that have no effect. Unopened data has no provenance."""
        if not (self.overridden or self.written):
            return {}
        ignored = _ignored_by(self.settings, provenance)
        # A value in the config is not to blame if only an override takes its effect away, as
        # train.steps does to train.epochs.
        ignored_as_written = ignored
        with contextlib.suppress(InputError):
            ignored_as_written = _ignored_by(self.as_written, provenance)
        names = [*self.overridden, *(name for name in self.written if name in ignored_as_written)]
        return {name: ignored[name] for name in names if name in ignored}

    def refuse_ignored(self, provenance: Provenance | None = None) -> None:
        """Refuses the ignored fields. Call it before the data is opened, and again afterwards."""
        refuse_fields(self.ignored(provenance))


def switched_on(overrides: Overrides) -> list[str]:
    """Returns the overrides' names, without those that ask for nothing, such as encoder.noise=0."""
    defaults = flat_fields(Settings())
    return [
        name
        for name, value in flat_overrides(overrides).items()
        if value != "" and (defaults.get(name) or str(value).lower() not in ("0", "0.0", "false"))
    ]


def reasons_for(names: Iterable[str], ignored: Ignored) -> Ignored:
    """Gives each name the reason of the last pattern that it matches, and drops the others."""
    return {
        name: reason
        for name in names
        for pattern, reason in ignored.items()
        if fnmatchcase(name, pattern)
    }


def refuse_fields(ignored: Ignored) -> None:
    """Raises one error that names each of these fields, its reason and the way out."""
    lines = [
        f"{name} would have no effect, since {cause}. "
        + (f"Take it out, or {remedy}." if remedy else "Take it out.")
        for name, (cause, remedy) in ignored.items()
    ]
    refuse_if(lines, "\n".join(lines))


def ignored_with_features(settings: Settings) -> list[str]:
    """Returns the fields that are read if the data holds video, but not if it supplies features."""
    with_features = _ignored_with_features(settings) or {}
    with_video = _ignored_by(settings, Provenance())
    return [name for name in with_features if name not in with_video]


def _is_stored(value: Any, stored: Any) -> bool:
    """Returns whether a run has stored this value. It stores each path as an absolute one."""
    is_path = isinstance(value, str) and isinstance(stored, str)
    return value == stored or (is_path and expanded(value).absolute() == Path(stored))


def _ignored_by(settings: Settings, provenance: Provenance | None) -> Ignored:
    """With no provenance, returns the fields that are ignored whatever the data turns out to be."""
    family = families.choose(settings, provenance)
    ignored = reasons_for(flat_fields(settings), family.ignored_fields())
    if provenance or (with_features := _ignored_with_features(settings)) is None:
        return ignored
    return {name: reason for name, reason in ignored.items() if name in with_features}


def _ignored_with_features(settings: Settings) -> Ignored | None:
    """Returns None if this format of data has no features, or if this model cannot read them."""
    if settings.data.name in VIDEO_ONLY:
        return None
    try:
        return _ignored_by(settings, Provenance(feature_width=1))
    except InputError:
        return None
