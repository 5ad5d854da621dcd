"""Turns a config and its overrides into settings."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pydantic
from flax import traverse_util

from capera_jax.config.config_files import BASED_ON, Config, as_dict
from capera_jax.config.settings import Group, Limit, Settings, check_window, literal
from capera_jax.errors import InputError

SIZES = "encoder.sizes."  # Its fields are the chosen backbone's, which checks them itself.

Overrides = Mapping[str, Any] | None  # Values by their dotted names. Text is read as on a flag.


def read_settings(config: Config, overrides: Overrides = None) -> Settings:
    """Refuses a config that cannot run. Fields that it lacks take their defaults."""
    fields = as_dict(config)
    fields.pop(BASED_ON, None)
    if "rows" in fields:
        raise InputError("This config is a table of experiments. Run it with `capera sweep`.")
    settings = to_settings(fields, overrides)
    check_limits(settings, flat_fields(settings))
    return settings


def read_table(config: Config) -> dict[str, Any]:
    table = as_dict(config)
    if "rows" not in table or "base" not in table:
        raise InputError(
            "This config is one experiment, not a table with `base` and `rows`. Use `train`."
        )
    return table


def to_settings(groups: dict[str, Any], overrides: Overrides = None) -> Settings:
    fields = traverse_util.flatten_dict(groups, sep=".")
    fields |= expand_overrides(overrides)
    known = flat_fields(Settings())
    for name in fields:
        if name not in known and f"{name.rpartition('.')[0]}." != SIZES:
            raise _unknown(name, known)
    try:
        return Settings.model_validate(traverse_util.unflatten_dict(fields, sep="."))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        name, problem = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Input ")
        raise InputError(f"{name} is {first['input']!r}, and {problem}.") from None


def flat_overrides(overrides: Overrides) -> dict[str, Any]:
    """Returns the overrides by their dotted names, even those that were given as nested dicts."""
    return traverse_util.flatten_dict(dict(overrides or {}), sep=".")


def expand_overrides(overrides: Overrides) -> dict[str, Any]:
    """The overrides by their dotted names, with what follows from them."""
    fields = _with_one_search(flat_overrides(overrides))
    # Whoever asks for so many epochs wants no more, however few steps they make.
    return {"train.min_epoch_steps": 0} | fields if "train.epochs" in fields else fields


def _with_one_search(overrides: dict[str, Any]) -> dict[str, Any]:
    """Asking for beams turns a config's consensus off, and the other way round."""
    if literal(overrides.get("decode.beam_size", 1)) != 1:
        return {"decode.consensus": 0} | overrides
    if literal(overrides.get("decode.consensus", 0)) != 0:
        return {"decode.beam_size": 1} | overrides
    return overrides


def check_limits(settings: Settings, names: Collection[str]) -> None:
    """Of the fields that the user has just set."""
    values = flat_fields(settings)
    for name, most in _limits(settings):
        if name in names and values[name] > most:
            raise InputError(f"{name} is {values[name]:,}, and the limit is {most:,}.")
    if "decode.window" in names:
        check_window(settings.decode.window)


def _limits(group: Group, prefix: str = "") -> Iterator[tuple[str, int]]:
    for name, field in type(group).model_fields.items():
        yield from ((prefix + name, x.most) for x in field.metadata if isinstance(x, Limit))
        if isinstance(inner := getattr(group, name), Group):
            yield from _limits(inner, f"{prefix}{name}.")


def with_overrides(settings: Settings, overrides: Overrides) -> Settings:
    return to_settings(settings.model_dump(), overrides)


def flat_fields(settings: Settings) -> dict[str, Any]:
    """The fields by their dotted names, as JSON would hold them."""
    return traverse_util.flatten_dict(settings.model_dump(mode="json"), sep=".")


def _unknown(name: str, known: Mapping[str, Any]) -> InputError:
    same_leaf = [field for field in known if field.split(".")[-1] == name.split(".")[-1]]
    close = same_leaf or difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {' or '.join(close)}?" if close else "docs/configuration.md lists them."
    return InputError(f"There is no config field {name}. {hint}")
