"""Imports SmolVLM2's sizes, tower and connector from Hugging Face's files."""

from typing import Any

from capera_jax.errors import refuse_if
from capera_jax.models.siglip.weights import patch_encoder
from capera_jax.models.smolvlm.model import SmolVlmVision
from capera_jax.weights.tensors import Tensors, read_config
from capera_jax.weights.trees import Tree, pixel_statistics

# Each of our fields has a name in config.json, and a value that applies if the file leaves it out.
TOWER = {
    "tower_width": ("hidden_size", 1152),
    "layers": ("num_hidden_layers", 12),
    "heads": ("num_attention_heads", 16),
    "hidden": ("intermediate_size", 3072),
    "image_size": ("image_size", 224),
    "patch": ("patch_size", 32),
}


def smolvlm_config(source: str) -> dict[str, Any]:
    """Returns the config.json of these weights, and refuses that of another architecture."""
    config = read_config(source)
    refuse_if(
        config.get("model_type") != "smolvlm",
        f"{source} does not come with the config.json of a SmolVLM2. "
        "Give one such as HuggingFaceTB/SmolVLM2-256M-Video-Instruct.",
    )
    return config


def configured_sizes(source: str) -> dict[str, int]:
    """Returns the sizes of the tower and the connector that come with the weights."""
    config = smolvlm_config(source)
    vision, text = config.get("vision_config", {}), config.get("text_config", {})
    tower = {ours: vision.get(*theirs) for ours, theirs in TOWER.items()}
    return tower | {"shuffle": config.get("scale_factor", 2), "width": text.get("hidden_size")}


def import_smolvlm(tensors: Tensors, model: SmolVlmVision) -> Tree:
    """Returns the variables of the tower and the connector."""
    tensors.unwrap("model.vision_model.")
    shape = (model.width, model.tower_width * model.shuffle**2)
    connector = tensors.take("model.connector.modality_projection.proj.weight", shape)
    params = patch_encoder(tensors, model, model.tower_width)
    params["connector"] = {"kernel": connector.T}
    return {"params": params, "constants": pixel_statistics(127.5, 127.5)}
