from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """Dense captioning on ActivityNet: the packed DNC, and a localiser that finds its events."""
    config = capera_jax.get_config("dnc_packed")
    config.localiser.update(enabled=True, cells=128, width=128, layers=6)
    return config
