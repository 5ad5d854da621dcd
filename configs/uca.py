from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """A small DNC for the UCA surveillance videos, from their supplied I3D features."""
    config = capera_jax.get_config("dnc")
    config.data.source = "data/uca"
    config.memory.update(controller=128, slots=32, slot_width=32, read_heads=2, dropout=0.3)
    config.memory.update(normalise=True, videos_per_lane=4)
    config.decoder.update(width=192, embedding=96, dropout=0.1, min_word_count=5)
    config.decoder.max_tokens = config.decode.max_length = 40  # Longer ones cost much padding.
    config.train.update(epochs=10, batch_size=16, learning_rate=1e-2, clip_norm=1.0, shapes=2)
    config.train.update(schedule="cosine", warmup_steps=25, log_every=25, checkpoint_every=1000)
    config.train.min_epoch_steps = 15
    config.decode.update(consensus=64, temperature=0.5)
    return config
