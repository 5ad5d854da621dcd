from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """The DNC for accelerators, with 128 videos a step packed into 16 lanes of time."""
    config = capera_jax.get_config("dnc")
    config.memory.update(event_steps=4, normalise=True, normalise_reads=True, cross_gradients=True)
    config.memory.wipe = 0.05
    config.train.update(epochs=30, batch_size=128, learning_rate=1e-3, clip_norm=1.0)
    config.train.update(schedule="cosine", warmup_steps=100, log_every=10, checkpoint_every=150)
    config.train.min_epoch_steps = 15
    return config
