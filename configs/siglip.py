from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """Our recipe for CapERA: frozen SigLIP 2, the temporal module, and a small decoder."""
    config = capera_jax.get_config("base")
    config.encoder.update(name="siglip", weights="google/siglip2-base-patch16-224")
    # The noise keeps the decoder from learning the training clips by heart.
    config.encoder.update(centre=True, noise=0.7)
    config.decoder.update(tokenizer="words", width=192, layers=2, heads=4, max_tokens=60)
    config.train.update(epochs=20, batch_size=32, learning_rate=1e-3, weight_decay=0.1)
    config.train.update(schedule="cosine", warmup_steps=50, clip_norm=1.0, shapes=2)
    config.train.min_epoch_steps = 15
    config.train.update(log_every=25, checkpoint_every=100, patience=5)
    # On the val splits of UCM and MSR-VTT, consensus decoding scored higher than greedy search.
    config.decode.update(max_length=30, consensus=32)
    return config
