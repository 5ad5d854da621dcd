from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """Fine-tunes TimeSformer with 256 clips a step, which is 4 for each of 64 devices.

    The learning rates are the paper's times about the root of the growth in the batch.
    """
    config = capera_jax.get_config("timesformer")
    config.encoder.frozen = False
    config.data.update(augment=True, workers=8)
    config.train.update(epochs=100, batch_size=256, learning_rate=1.5e-3, shapes=2)
    config.train.update(backbone_learning_rate=1.5e-4, weight_decay=0.05, clip_norm=1.0)
    config.train.update(schedule="cosine", warmup_steps=50, log_every=5, checkpoint_every=50)
    config.train.min_epoch_steps = 3
    config.decode.batch_size = 256
    return config
