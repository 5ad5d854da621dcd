from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """A drone captioner that learns from CapERA's captions alone, and opens no training video."""
    config = capera_jax.get_config("siglip")
    config.data.frames = 4
    config.encoder.update(weights="google/siglip-base-patch16-224", centre=False, noise=0.0)
    # On UCM's val split, a temperature of 0.01 scored higher than 0.002, 0.005 and 0.02.
    # The noise made little difference there, from 0 to 2.
    config.text_only.update(enabled=True, noise=0.5, temperature=0.01)
    config.train.update(batch_size=128, checkpoint_every=250)
    return config
