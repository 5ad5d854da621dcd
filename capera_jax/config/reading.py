"""Turns a config and its overrides into settings, and looks up fields by their dotted names."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any

import pydantic

from capera_jax.config.config_files import BASED_ON, Config, as_dict
from capera_jax.config.policy import Limit, Policy
from capera_jax.config.settings import Settings, check_window, literal
from capera_jax.errors import InputError

SIZES = "encoder.sizes."  # The chosen backbone defines the fields of this group, and checks them.

Overrides = Mapping[str, Any] | None  # Values by their dotted names. Text is read as on a flag.


def read_settings(config: Config, overrides: Overrides = None) -> Settings:
    """Returns a config's checked settings. The fields that it lacks take their defaults."""
    fields = as_dict(config)
    fields.pop(BASED_ON, None)
    if "rows" in fields:
        raise InputError("This config is a table of experiments. Run it with `capera sweep`.")
    settings = to_settings(fields, overrides)
    check_limits(settings, flat_fields(settings))
    return settings


def read_table(config: Config) -> dict[str, Any]:
    """Returns the table of experiments that a sweep's config holds."""
    table = as_dict(config)
    if "rows" not in table or "base" not in table:
        raise InputError(
            "This config is one experiment, not a table with `base` and `rows`. Use `train`."
        )
    return table


def to_settings(groups: Mapping[str, Any], overrides: Overrides = None) -> Settings:
    """Checks the names and the types of the fields, but not their limits."""
    known = flat_fields(Settings())
    nested: dict[str, Any] = {}
    for name, value in (flat_overrides(groups) | expand_overrides(overrides)).items():
        if name not in known and f"{name.rpartition('.')[0]}." != SIZES:
            raise _unknown_field(name, known)
        *path, leaf = name.split(".")
        group = nested
        for part in path:
            group = group.setdefault(part, {})
        group[leaf] = value
    try:
        return Settings.model_validate(nested)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        name, problem = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Input ")
        raise InputError(f"{name} is {first['input']!r}, and {problem}.") from None


def with_overrides(settings: Settings, overrides: Overrides) -> Settings:
    """Returns a checked copy of the settings in which these fields are replaced."""
    return to_settings(settings.model_dump(), overrides)


def flat_fields(settings: Settings) -> dict[str, Any]:
    """Returns every field by its dotted name, with its value as JSON would hold it."""
    return flat_overrides(settings.model_dump(mode="json"))


def flat_overrides(overrides: Overrides) -> dict[str, Any]:
    """Returns the overrides by their dotted names, even those that were given as nested dicts."""
    flat: dict[str, Any] = {}
    for name, value in (overrides or {}).items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{inner}": x for inner, x in flat_overrides(value).items()}
        else:
            flat[name] = value
    return flat


def expand_overrides(overrides: Overrides) -> dict[str, Any]:
    """Flattens the overrides. Asking for beams turns consensus off, and the other way round."""
    fields = flat_overrides(overrides)
    if literal(fields.get("decode.beam_size", 1)) != 1:
        return {"decode.consensus": 0} | fields
    if literal(fields.get("decode.consensus", 0)) != 0:
        return {"decode.beam_size": 1} | fields
    return fields


def check_limits(settings: Settings, names: Collection[str]) -> None:
    """Refuses the settings if one of the named fields is past its limit."""
    values = flat_fields(settings)
    for name in names:
        for annotation in _annotations(name):
            if isinstance(annotation, Limit) and values[name] > annotation.most:
                most = annotation.most
                raise InputError(f"{name} is {values[name]:,}, and the limit is {most:,}.")
    if "decode.window" in names:
        check_window(settings.decode.window)


def policy_of(name: str) -> Policy:
    """Returns the policy of the field with this dotted name. An unknown field has an empty one."""
    policy = Policy(0)
    for annotation in _annotations(name):
        if isinstance(annotation, Policy):
            policy |= annotation
    return policy


def fields_with(policy: Policy) -> list[str]:
    """Returns the dotted names of the fields that have this policy."""
    return [name for name in flat_fields(Settings()) if policy in policy_of(name)]


def _annotations(name: str) -> list[Any]:
    """Returns the annotations of a field, and those of the groups that hold it."""
    group: Any = Settings
    annotations = []
    for part in name.split("."):
        if not (field := getattr(group, "model_fields", {}).get(part)):
            break
        annotations += field.metadata
        group = field.annotation
    return annotations


def _unknown_field(name: str, known: Mapping[str, Any]) -> InputError:
    same_leaf = [field for field in known if field.split(".")[-1] == name.split(".")[-1]]
    close = same_leaf or difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {' or '.join(close)}?" if close else "docs/configuration.md lists them."
    return InputError(f"There is no config field {name}. {hint}")
