from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """A localiser and a small DNC for the steps of 50 Salads, from their supplied features."""
    config = capera_jax.get_config("uca")
    config.data.update(source="data/salads", fps=1.0, stride=1)
    config.data.validation = False  # With 40 videos, settings are chosen on another fold.
    config.localiser.update(enabled=True, cells=552, layers=4, density=1.15, batch_size=1)
    config.memory.update(controller=64, slots=16, slot_width=16, dropout=0.0, videos_per_lane=1)
    config.memory.update(event_steps=1, normalise_reads=True, cross_gradients=True, wipe=0.05)
    # The features come from a network that was fitted to the training videos, and flatter them.
    config.localiser.update(feature_dropout=0.75, noise=1.0)
    config.memory.update(noise=1.65, blend=0.7)
    config.decoder.update(width=64, embedding=32, min_word_count=1, dropout=0.0, feed_context=True)
    config.decoder.max_tokens = config.decode.max_length = 8
    config.train.update(steps=2500, batch_size=8, weight_decay=0.3, shapes=1)
    config.decode.consensus = 0
    return config
