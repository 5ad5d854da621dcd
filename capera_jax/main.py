"""`python -m capera_jax.main`, which is `capera`."""

from capera_jax.cli.program import main, run

__all__ = ["main", "run"]

if __name__ == "__main__":
    run()
