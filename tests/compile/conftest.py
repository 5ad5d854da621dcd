import jax

# A program that was compiled without its GPU cannot be loaded again.
jax.config.update("jax_enable_compilation_cache", False)
