from ml_collections import ConfigDict

from capera_jax.config.settings import Settings


def get_config() -> ConfigDict:
    """Every field, set to the CapERA paper's recipe. docs/configuration.md lists them."""
    return ConfigDict(Settings().model_dump())
