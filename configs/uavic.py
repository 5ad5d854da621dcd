from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """SmolVLM2-256M with LoRA on UAVIC, whose photos from drones are clips of one frame."""
    config = capera_jax.get_config("smolvlm")
    config.data.update(name="folder", source="data/uavic", frames=1)
    config.train.update(epochs=2, checkpoint_every=58)
    config.decode.max_length = 30
    return config
