"""JAX's persistent compilation cache. It is a process's own choice, so only commands set it."""

import contextlib
import os

import jax

from capera_jax import files
from capera_jax.runs.config import Overrides
from capera_jax.runs.config_files import Config, as_dict
from capera_jax.runs.workdir import Workdir
from capera_jax.settings import Settings


def keep_for_config(config: Config, overrides: Overrides) -> None:
    _keep_in(as_dict(config).get("cache_dir", Settings().cache_dir), overrides)


def keep_for_model(model: str, overrides: Overrides) -> None:
    settings, _ = Workdir(model).read()
    _keep_in(settings.cache_dir, overrides)


def _keep_in(cache_dir: str, overrides: Overrides) -> None:
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = files.location((overrides or {}).get("cache_dir", cache_dir)) / "compiled"
    with contextlib.suppress(OSError):  # A model can caption where nothing can be written.
        folder.mkdir(parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        if files.in_bucket(folder):  # XLA would keep a GPU's tuning there too, and knows no gs://.
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
