"""Keeps a process that needs no accelerator from opening one.

JAX would reserve 75% of each GPU's memory for it, and a TPU admits only one process.
"""


def use_cpu_only() -> None:
    """Overrides the environment for the rest of the process. Call it before JAX computes."""
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_default_device", None)
    if jax.config.values.get("jax_platform_name"):  # The older way to name a default.
        jax.config.update("jax_platform_name", "cpu")
