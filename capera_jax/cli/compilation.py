"""JAX's persistent compilation cache. It is a process's own choice, so only commands set it."""

import contextlib
import os

import jax

from capera_jax import files
from capera_jax.runs.config import Overrides, changed, read_settings
from capera_jax.runs.workdir import Workdir


def keep_for_config(config: str, overrides: Overrides) -> None:
    _keep_in(read_settings(config, overrides).cache_dir)


def keep_for_model(model: str, overrides: Overrides) -> None:
    settings, _ = Workdir(model).read()
    _keep_in(changed(settings, overrides).cache_dir)


def _keep_in(cache_dir: str) -> None:
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = files.location(cache_dir) / "compiled"
    with contextlib.suppress(OSError):  # A model can caption where nothing can be written.
        folder.mkdir(parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        if files.in_bucket(folder):  # XLA would keep a GPU's tuning there too, and knows no gs://.
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
