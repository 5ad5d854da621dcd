from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """The smolvlm recipe with SmolVLM2-500M. `caption` uses it when it is given no model."""
    config = capera_jax.get_config("smolvlm")
    config.encoder.weights = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    return config
