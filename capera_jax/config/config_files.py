"""Finds and runs config files. No other module handles a ConfigDict.

It imports no JAX, so that a script may get its config before it sets JAX's environment.
"""

import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from capera_jax.errors import CaperaError, InputError
from capera_jax.storage.files import expanded

PACKAGE = Path(__file__).parents[1]
# The configs lie inside the package in a wheel, and beside it in a checkout.
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
DEFAULT_MODEL = CONFIGS / "smolvlm_500m.py"
# `get_config` adds this key to a packaged recipe, and configs that are built on one inherit it.
# It tells the values that a user chose from those that came with the recipe.
BASED_ON = "based_on"

Config: TypeAlias = ConfigDict | Mapping[str, Any] | str | Path  # Or a config's name or file.


def _packaged() -> dict[str, Path]:
    packaged = {path.stem: path for path in sorted(CONFIGS.rglob("*.py"))}
    return packaged | {f"sweeps/{path.stem}": path for path in CONFIGS.glob("sweeps/*.py")}


def is_config(model: str | Path) -> bool:
    """Returns whether a model's name is that of a config, and not of an existing folder."""
    path = expanded(model)
    return not path.is_dir() and (str(model) in _packaged() or path.suffix == ".py")


def get_config(name: str | Path) -> ConfigDict:
    """Returns a new copy of a packaged config, such as "timesformer", or of a Python file's."""
    packaged = _packaged()
    path = packaged.get(str(name), expanded(name))
    if not path.is_file():
        names = ", ".join(name for name in packaged if "/" not in name)
        raise InputError(f"There is no config {name}.\nGive a Python file, or one of: {names}.")
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except CaperaError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        raise InputError(
            f"{where}: {type(error).__name__}: {error}\n"
            "A config is a Python file whose get_config() returns a ConfigDict."
        ) from error
    if not isinstance(config, ConfigDict):
        raise InputError(f"get_config() in {path} must return a ConfigDict.")
    if path.stem in packaged and packaged[path.stem].read_bytes() == path.read_bytes():
        config[BASED_ON] = path.stem
    return config


def as_dict(config: Config) -> dict[str, Any]:
    """Returns a config as nested dicts, after running its file if it is given by name."""
    if isinstance(config, ConfigDict | Mapping):
        return ConfigDict(config).to_dict()
    return get_config(config).to_dict()
