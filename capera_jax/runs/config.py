"""Finds a config, and turns it into settings. Nothing else reads a ConfigDict."""

import difflib
import functools
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import pydantic
from flax import traverse_util
from ml_collections import ConfigDict

from capera_jax import families
from capera_jax.errors import CaperaError, InputError
from capera_jax.settings import Settings

PACKAGE = Path(__file__).parents[1]
# The configs lie inside the package in a wheel, and beside it in a checkout.
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
SIZES = "encoder.sizes."  # Its fields are the chosen backbone's, which checks them itself.

Config: TypeAlias = ConfigDict | str | Path  # Or the name or file of one.
Overrides = Mapping[str, Any] | None  # Values by their dotted names. Text is read as on a flag.


def get_config(name: str | Path) -> ConfigDict:
    """A new copy of a packaged config ("timesformer"), or of the config in a Python file."""
    packaged = {path.stem: path for path in sorted(CONFIGS.rglob("*.py"))}
    packaged |= {f"sweeps/{path.stem}": path for path in CONFIGS.glob("sweeps/*.py")}
    path = packaged.get(str(name), Path(name).expanduser())
    if not path.is_file():
        names = ", ".join(name for name in packaged if "/" not in name)
        raise InputError(f"There is no config {name}.\nGive a Python file, or one of: {names}.")
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except CaperaError:
        raise
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        raise InputError(
            f"{where}: {type(error).__name__}: {error}\n"
            "A config is a Python file whose get_config() returns a ConfigDict."
        ) from error
    if not isinstance(config, ConfigDict):
        raise InputError(f"get_config() in {path} must return a ConfigDict.")
    return config


@functools.cache
def _schema() -> type[Settings]:
    """The shared settings, and each family's group."""
    groups: dict[str, Any] = {
        group: (family.Options, family.Options()) for group, family in families.by_group().items()
    }
    return pydantic.create_model("Settings", __base__=Settings, **groups)


def default_config() -> ConfigDict:
    return ConfigDict(_schema()().model_dump())


def read_settings(config: Config, overrides: Overrides = None) -> Settings:
    """Refuses a config that cannot run. Fields that it lacks take their defaults."""
    fields = _as_dict(config)
    if "rows" in fields:
        name = "FILE" if isinstance(config, ConfigDict) else config
        raise InputError(f"This is a table of experiments. Run: capera sweep --config={name}")
    return to_settings(fields, overrides)


def read_table(config: Config) -> dict[str, Any]:
    table = _as_dict(config)
    if "rows" not in table or "base" not in table:
        raise InputError(
            "This config is one experiment, not a table with `base` and `rows`. Use `train`."
        )
    return table


def _as_dict(config: Config) -> dict[str, Any]:
    return (config if isinstance(config, ConfigDict) else get_config(config)).to_dict()


def to_settings(groups: dict[str, Any], overrides: Overrides = None) -> Settings:
    fields = traverse_util.flatten_dict(groups, sep=".") | dict(overrides or {})
    known = dotted(_schema()())
    for name in fields:
        if name not in known and f"{name.rpartition('.')[0]}." != SIZES:
            raise _unknown(name, known)
    try:
        return _schema().model_validate(traverse_util.unflatten_dict(fields, sep="."))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        name, problem = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Input ")
        raise InputError(f"{name} is {first['input']!r}, and {problem}.") from None


def changed(settings: Settings, overrides: Overrides) -> Settings:
    return to_settings(settings.model_dump(), overrides)


def dotted(settings: Settings) -> dict[str, Any]:
    """The fields by their dotted names, as JSON would hold them."""
    return traverse_util.flatten_dict(settings.model_dump(mode="json"), sep=".")


def _unknown(name: str, known: Mapping[str, Any]) -> InputError:
    same_leaf = [field for field in known if field.split(".")[-1] == name.split(".")[-1]]
    close = same_leaf or difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {' or '.join(close)}?" if close else "docs/configuration.md lists them."
    return InputError(f"There is no config field {name}. {hint}")
