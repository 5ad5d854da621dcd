from ml_collections import ConfigDict

import capera_jax


def get_config() -> ConfigDict:
    """The SigLIP recipe on UCM-captions, whose photos are clips of one frame."""
    config = capera_jax.get_config("siglip")
    config.data.update(name="folder", source="data/ucm", frames=1)
    # On the val photos, neither SigLIP 2 nor noise raised CIDEr-D, so this recipe uses neither.
    config.encoder.update(weights="google/siglip-base-patch16-224", noise=0.0)
    config.temporal.enabled = False
    config.train.update(epochs=10, checkpoint_every=75, shapes=1)
    # Self-critical training gained no more on val than consensus decoding, which is cheaper.
    config.decode.update(max_length=24, temperature=1.0)
    return config
