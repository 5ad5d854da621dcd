from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """A drone captioner that learns from CapERA's captions alone, and opens no training video."""
    config = capera_jax.get_config("siglip")
    config.data.frames = 4
    config.encoder.update(weights="google/siglip-base-patch16-224", centre=False, noise=0.0)
    config.text_only.update(enabled=True, noise=0.5, temperature=0.01)
    config.train.update(batch_size=128, checkpoint_every=250)
    return config
