from ml_collections import ConfigDict

from capera_jax.runs.config import default_config


def get_config() -> ConfigDict:
    """Every field, set to the CapERA paper's recipe. docs/configuration.md lists them."""
    return default_config()
