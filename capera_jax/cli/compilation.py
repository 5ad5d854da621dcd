"""Turns on JAX's persistent compilation cache. It is global, so the Python API leaves it alone."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax

from capera_jax.config.config_files import Config, as_dict
from capera_jax.config.reading import Overrides
from capera_jax.config.settings import Settings
from capera_jax.inference.model_folder import model_settings
from capera_jax.storage import files

_FAILURE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '([^']+)'")


def keep_for_config(config: Config, overrides: Overrides) -> None:
    """Keeps compiled programs in the config's cache folder."""
    _keep_in(as_dict(config).get("cache_dir", Settings().cache_dir), overrides)


def keep_for_model(model: str | Path, overrides: Overrides) -> None:
    """Keeps compiled programs in the cache folder that the model's settings name."""
    _keep_in(model_settings(model).cache_dir, overrides)


def _keep_in(cache_dir: str, overrides: Overrides) -> None:
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = files.location((overrides or {}).get("cache_dir", cache_dir)) / "compiled"
    with contextlib.suppress(OSError):  # A model can caption where nothing can be written.
        folder.mkdir(parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        _drop_when_unreadable(folder)
        if files.in_bucket(folder):  # XLA would keep a GPU's tuning there too, and knows no gs://.
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def _drop_when_unreadable(folder: Path) -> None:
    """Deletes the entries that a full disk or a kill cut short. JAX would only warn of them."""
    show = warnings.showwarning

    def drop_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if not (failure := _FAILURE.match(str(message))):
            show(message, *details, **more)
        elif failure[1] == "reading":  # It names the function, and not which of its entries.
            for name in files.names(folder):
                if name.startswith(f"{failure[2]}-"):
                    files.discard(folder / name)

    warnings.showwarning = drop_or_show
