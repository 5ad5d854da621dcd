"""The device that programs are traced for, which decides some of their forms."""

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
