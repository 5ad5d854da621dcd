from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """The DNC for UCA, with a localiser that finds its events."""
    config = capera_jax.get_config("uca")
    config.localiser.update(enabled=True, cells=32)  # Each video's features have 32 rows.
    config.data.update(fps=1.0, stride=2)  # About the median row, for a file of unknown duration.
    return config
