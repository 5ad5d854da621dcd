from ml_collections import ConfigDict

from capera_jax.config.settings import Settings


def get_config() -> ConfigDict:
    """Every field, set to the CapERA paper's recipe. docs/configuration.md lists them."""
    config = ConfigDict(Settings().model_dump())
    # The families' defaults are repeated here, since importing a family imports JAX.
    config.text_only = {"enabled": False, "noise": 0.5, "temperature": 0.01}
    config.vlm = {
        "enabled": False,
        "prompt": "What is visible in this video? Answer in one short sentence.",
        "lora_rank": 16,
    }
    config.memory = {
        "enabled": False,
        "context": True,
        "cross_gradients": False,
        "normalise": False,
        "controller": 256,
        "slots": 256,
        "slot_width": 64,
        "read_heads": 4,
        "dropout": 0.3,
        "videos_per_lane": 8,
    }
    return config
