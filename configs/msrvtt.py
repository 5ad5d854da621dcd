from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """The SigLIP recipe on MSR-VTT, whose clips have 20 captions each."""
    config = capera_jax.get_config("siglip")
    config.data.update(name="folder", source="data/msrvtt")
    # On training clips of two frames, the temporal module lowered val CIDEr-D from 36.9 to 30.4.
    config.temporal.enabled = False
    config.decoder.update(min_word_count=4, max_tokens=24)
    # For the same work, 80 clips with 2 captions each teach more than 32 clips with 5.
    config.train.update(epochs=40, batch_size=80, captions=2, learning_rate=2e-3)
    config.train.update(checkpoint_every=400, shapes=1)
    # Val CIDEr-D was 47.1 with greedy search, 49.1 with a consensus of 32, and 51.0 with 128.
    config.decode.update(max_length=20, consensus=128)
    return config
