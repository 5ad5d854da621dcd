"""Says which device programs are traced for, and keeps a process off the accelerators."""

from typing import Any

import jax

# Set while a program is traced for a device that is not here. JAX's caches are keyed by it.
tracing_for = jax.make_user_context(default_value=None)


def target() -> Any:
    """Returns the device that the program being traced will run on."""
    return tracing_for.value or jax.local_devices()[0]


def on_cpu() -> bool:
    """Returns whether the program being traced will run on a CPU."""
    return target().platform == "cpu"


def use_cpu_only() -> None:
    """Keeps this process from opening an accelerator. Call it before JAX computes anything.

    JAX would reserve 75% of each GPU's memory, and a TPU admits only one process.
    """
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_default_device", None)
    if jax.config.values.get("jax_platform_name"):  # This is the older way to name a default.
        jax.config.update("jax_platform_name", "cpu")
