"""Refuses a field that the user set, if the chosen model or command would not read it.

`Family.ignored_fields` says which fields a model does not read. This module says which of them the
user chose, since a packaged recipe's own values may become idle when the recipe is adapted.
"""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self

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
from capera_jax.config.settings import Ignored, Settings, ignored_if
from capera_jax.errors import InputError, refuse_if
from capera_jax.families.family import Family
from capera_jax.inference.workdir import Workdir
from capera_jax.parallel import hosts

Command = Literal["evaluate", "caption", "export"]
VIDEO_ONLY = ("capera", "synthetic")  # Data of any other format may supply features instead.


@dataclass(frozen=True)
class UserFields:
    """The fields that the user chose for a run."""

    settings: Settings
    overridden: Sequence[str]
    written: Sequence[str]  # Those in which the user's config differs from its packaged recipe.
    as_written: Settings  # The config before the overrides.
    own_to_row: Sequence[str] = ()  # Those of `written` that a sweep gives to this row alone.

    @classmethod
    def of(
        cls,
        config: Config,
        overrides: Overrides,
        workdir: Workdir | None = None,
        row: Overrides = None,
    ) -> Self:
        """`row` holds the fields of a sweep's row.

        A value that the run in `workdir` already has is passed over, so that a run which was begun
        with an ignored field still resumes with the same command.
        """
        config, overrides, row = as_dict(config), flat_overrides(overrides), flat_overrides(row)
        as_written = settings = read_settings(config, row | overrides)
        with contextlib.suppress(InputError):  # A config may be valid only with its overrides.
            as_written = read_settings(config, row)
        recipe = flat_fields(read_settings(config.get(BASED_ON, {})))
        defaults, values = flat_fields(read_settings({})), flat_fields(settings)
        stored = _stored_fields(workdir) if workdir else {}
        new = [name for name, value in values.items() if not _is_stored(value, stored.get(name))]
        written = [
            name
            for name in new
            if name not in expand_overrides(overrides)
            and values[name] not in (recipe.get(name), defaults.get(name), "")
        ]
        overridden = [name for name in _switched_on(overrides) if name in new]
        return cls(settings, overridden, written, as_written, [n for n in written if n in row])

    @property
    def names(self) -> list[str]:
        return [*self.overridden, *self.written]

    def ignored(self, provenance: Provenance | None = None) -> Ignored:
        """Returns the fields that have no effect. No provenance means unopened data."""
        if not self.names:
            return {}
        ignored = _ignored_by(self.settings, provenance)
        # An override may leave a value of the config idle, as train.steps does to train.epochs.
        idle_as_written = ignored
        with contextlib.suppress(InputError):
            idle_as_written = _ignored_by(self.as_written, provenance)
        chosen = [*self.overridden, *(name for name in self.written if name in idle_as_written)]
        return {name: ignored[name] for name in chosen if name in ignored}

    def refuse_ignored(self, provenance: Provenance | None = None) -> None:
        """Call it before the data is opened, and again with the provenance that the data gives."""
        _refuse(self.ignored(provenance))


def refuse_ignored_in_sweep(
    rows: Sequence[UserFields], provenances: Sequence[Provenance] | None = None
) -> None:
    """A field that all rows share is refused only if no row reads it."""
    known: Sequence[Provenance | None] = provenances or [None] * len(rows)
    by_row = [row.ignored(provenance) for row, provenance in zip(rows, known, strict=True)]
    for row, ignored in zip(rows, by_row, strict=True):
        _refuse(
            {
                name: reason
                for name, reason in ignored.items()
                if name in row.own_to_row or all(name in other for other in by_row)
            }
        )


def refuse_ignored_overrides(
    family: Family, overrides: Overrides, command: Command | None = None
) -> None:
    """Refuses the overrides that a trained model would ignore, in this command or in any."""
    if names := _switched_on(overrides):
        _refuse(_by_name(_ignored_after_training(family, command), names))


def refuse_ignored_without_training(
    family: Family, config: Config, overrides: Overrides, command: Command | None = None
) -> None:
    """Does the same for a model that is used as it comes, and checks its config too."""
    if names := _switched_on(overrides):
        training = "seed revision encoder.frozen encoder.noise localiser.* self_critical.* train.*"
        ignored = _ignored_after_training(family, command) | ignored_if(
            True,
            f"{training} vlm.lora_rank",
            "only training reads it, and this model is used as it comes",
        )
        _refuse(_by_name(ignored, names))
    # The same config serves `train`, so it may hold whatever training would read.
    replace(UserFields.of(config, overrides), overridden=[]).refuse_ignored(Provenance())


def _ignored_after_training(family: Family, command: Command | None) -> Ignored:
    ignored, settings = family.ignored_fields(), family.settings
    ignored |= ignored_if(True, "data.augment data.workers", "only training reads it")
    if command == "evaluate":
        return ignored | _ignored_by_evaluate(family)
    if command != "caption":
        return ignored
    ignored.pop("decode.window", None)  # For `caption`, windows take a localiser's place.
    ignored |= ignored_if(
        "data.stride" in ignored and not settings.decode.frame_folders,
        "data.fps",
        "this model needs a frame rate only for a folder of frames",
        "set decode.frame_folders=True",
    )
    return ignored | ignored_if(
        True,
        "data.name data.source data.scene data.examples data.skip_bad data.validation "
        "*.videos_per_lane",
        "it is for a data set, and captioning reads only the files that it is given",
    )


def _ignored_by_evaluate(family: Family) -> Ignored:
    return ignored_if(
        family.components.provenance.feature_width and family.settings.data.name == "activitynet",
        "data.fps data.stride",
        "ActivityNet's format states each video's duration, which sets the length of a row",
    ) | ignored_if(
        True,
        "decode.window decode.longest_event decode.frame_folders",
        "it is for `caption`, and `evaluate` takes its clips and events from the data set",
    )


def _stored_fields(workdir: Workdir) -> dict[str, Any]:
    return hosts.on_leader(
        lambda: flat_fields(workdir.read()[0]) if workdir.record.exists() else {}
    )


def _is_stored(value: Any, stored: Any) -> bool:
    """A workdir stores paths as absolute ones."""
    is_path = isinstance(value, str) and isinstance(stored, str)
    return value == stored or (is_path and Path(value).expanduser().absolute() == Path(stored))


def _switched_on(overrides: Overrides) -> list[str]:
    """Returns the overrides' names, but for those that ask for nothing, such as encoder.noise=0."""
    defaults = flat_fields(read_settings({}))
    return [
        name
        for name, value in flat_overrides(overrides).items()
        if value != "" and (defaults.get(name) or str(value).lower() not in ("0", "0.0", "false"))
    ]


def _ignored_by(settings: Settings, provenance: Provenance | None) -> Ignored:
    """With no provenance, returns the fields that are ignored whatever the data turns out to be."""
    ignored = _by_name(
        families.choose(settings, provenance).ignored_fields(), flat_fields(settings)
    )
    if provenance or settings.data.name in VIDEO_ONLY:
        return ignored
    try:
        with_features = _ignored_by(settings, Provenance(feature_width=1))
    except InputError:  # This model cannot read features.
        return ignored
    return {name: reason for name, reason in ignored.items() if name in with_features}


def _by_name(ignored: Ignored, names: Iterable[str]) -> Ignored:
    """Gives each name the reason of the last pattern that it matches."""
    return {
        name: reason
        for name in names
        for pattern, reason in ignored.items()
        if fnmatchcase(name, pattern)
    }


def _refuse(ignored: Ignored) -> None:
    lines = [
        f"{name} would have no effect, since {cause}. "
        + (f"Take it out, or {remedy}." if remedy else "Take it out.")
        for name, (cause, remedy) in ignored.items()
    ]
    refuse_if(lines, "\n".join(lines))
