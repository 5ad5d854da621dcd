from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """A localiser and a small DNC for the steps of 50 Salads, from their supplied features."""
    config = capera_jax.get_config("uca")
    config.data.update(source="data/salads", fps=1.0, stride=1)
    config.data.validation = False  # With 40 videos, settings are chosen by cross-validation.
    config.localiser.update(enabled=True, cells=552, layers=4, density=1.15)
    # The features come from a network that was fitted to the training videos, and flatter them.
    config.localiser.update(feature_dropout=0.75, noise=1.0)
    config.memory.update(controller=64, slots=16, slot_width=16, videos_per_lane=1)
    config.memory.update(normalise=False, dropout=0.1)
    config.decoder.update(width=64, embedding=32, min_word_count=1)
    config.decoder.max_tokens = config.decode.max_length = 8
    config.train.update(steps=600, batch_size=4, learning_rate=7e-3, shapes=1)
    config.decode.consensus = 0
    return config
