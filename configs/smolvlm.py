from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """SmolVLM2-256M: as it comes for `--model`, and for `train` with LoRA on CapERA."""
    config = capera_jax.get_config("base")
    config.dtype = "bfloat16"  # It was trained in this, and many CPUs run it twice as fast.
    config.vlm.enabled = True
    config.encoder.update(name="smolvlm", weights="HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    config.data.frames = 2
    config.train.update(epochs=3, batch_size=8, learning_rate=1e-3, clip_norm=1.0, shapes=3)
    config.train.update(schedule="cosine", warmup_steps=10, checkpoint_every=100)
    config.train.min_epoch_steps = 15
    return config
