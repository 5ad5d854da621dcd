from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """The SigLIP recipe on MSR-VTT, whose clips have 20 captions each."""
    config = capera_jax.get_config("siglip")
    config.data.update(name="folder", source="data/msrvtt")
    config.temporal.enabled = False
    config.decoder.update(min_word_count=4, max_tokens=24)
    # For the same work, many clips with few captions each teach more than the other way round.
    config.train.update(epochs=40, batch_size=80, captions=2, learning_rate=2e-3)
    config.train.update(checkpoint_every=400, shapes=1)
    config.decode.update(max_length=20, consensus=128)
    return config
