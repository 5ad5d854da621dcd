from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """The DNC without and with context on 50 Salads, over five seeds."""
    sweep = capera_jax.get_config("uca_context")
    sweep.update(title="50 Salads: the DNC without and with context", base="salads")
    sweep.seeds = [0, 1, 2, 3, 4]
    return sweep
