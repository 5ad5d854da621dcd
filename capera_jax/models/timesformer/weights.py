"""Imports TimeSformer's variables from Hugging Face's files, the original ones or an image ViT."""

import logging
import math
from typing import NamedTuple

import jax
import numpy as np

from capera_jax.errors import first_few
from capera_jax.models.timesformer.model import TimeSformer
from capera_jax.weights.tensors import Tensors
from capera_jax.weights.trees import Tree, attention, mlp, pixel_statistics, stack

log = logging.getLogger(__name__)


class Names(NamedTuple):
    """Holds what one kind of file calls each part. An image model has no temporal parts."""

    class_token: str
    positions: str
    patches: str
    norm: str
    block: str
    space_norm: str
    space_qkv: tuple[str, ...]
    space_out: str
    mlp_norm: str
    up: str
    down: str
    times: str = ""
    time_norm: str = ""
    time_qkv: str = ""
    time_out: str = ""
    time_linear: str = ""


ORIGINAL = Names(
    class_token="cls_token",
    positions="pos_embed",
    patches="patch_embed.proj",
    norm="norm",
    block="blocks.{}.",
    space_norm="norm1",
    space_qkv=("attn.qkv",),
    space_out="attn.proj",
    mlp_norm="norm2",
    up="mlp.fc1",
    down="mlp.fc2",
    times="time_embed",
    time_norm="temporal_norm1",
    time_qkv="temporal_attn.qkv",
    time_out="temporal_attn.proj",
    time_linear="temporal_fc",
)
VIT = Names(
    class_token="embeddings.cls_token",
    positions="embeddings.position_embeddings",
    patches="embeddings.patch_embeddings.projection",
    norm="layernorm",
    block="encoder.layer.{}.",
    space_norm="layernorm_before",
    space_qkv=tuple(f"attention.attention.{part}" for part in ("query", "key", "value")),
    space_out="attention.output.dense",
    mlp_norm="layernorm_after",
    up="intermediate.dense",
    down="output.dense",
)
HUGGING_FACE = VIT._replace(
    space_qkv=("attention.attention.qkv",),
    times="embeddings.time_embeddings",
    time_norm="temporal_layernorm",
    time_qkv="temporal_attention.attention.qkv",
    time_out="temporal_attention.output.dense",
    time_linear="temporal_dense",
)


def import_timesformer(tensors: Tensors, model: TimeSformer) -> Tree:
    """Returns TimeSformer's variables. An image ViT is inflated to video."""
    for prefix in ("model.", "timesformer.", "vit."):
        tensors.unwrap(prefix)
    tensors.discard(r"(head|classifier|pooler\.dense)\.(weight|bias)")
    names = recognise(tensors)
    params = embeddings(tensors, names, model) | {
        "blocks": stack([block(tensors, names, model, i) for i in range(model.layers)]),
        "norm": tensors.norm(names.norm, model.width),
    }
    if names is not ORIGINAL:  # Those files have no config.json, so one beside them is another's.
        stated = tensors.config().get("num_attention_heads")
        tensors.check_heads(stated, model.heads, "encoder.sizes.heads")
    mean, std = (0.45, 0.225) if names.times else (0.5, 0.5)
    return {"params": params, "constants": pixel_statistics(255 * mean, 255 * std)}


def recognise(tensors: Tensors) -> Names:
    """Returns the naming scheme that these tensors follow."""
    for names in (ORIGINAL, HUGGING_FACE, VIT):
        if f"{names.block.format(0)}{names.space_qkv[0]}.weight" in tensors:
            return names
    raise tensors.error(
        f"its tensors ({first_few(sorted(tensors.left), 3)}) are named neither as TimeSformer's "
        "nor as those of a Hugging Face ViT"
    )


def nearest(x: np.ndarray, length: int, axis: int) -> np.ndarray:
    """Resizes an axis as the original model does, by PyTorch's nearest-neighbour rule."""
    return x.take(np.arange(length) * x.shape[axis] // length, axis)


def embeddings(tensors: Tensors, names: Names, model: TimeSformer) -> Tree:
    """Returns the parameters of `embed`, resized to the model's frames and grid."""
    width, grid = model.width, model.image_size // model.patch
    positions = tensors.take(names.positions, (1, None, width))[0]
    side = math.isqrt(max(len(positions) - 1, 1))
    if len(positions) != 1 + side**2:
        raise tensors.error(f"{names.positions} is not for a class token and a square grid")
    where = positions[1:].reshape(side, side, width)
    if names.times:
        when = tensors.take(names.times, (1, None, width))[0]
    else:
        log.info("Inflating an image ViT: until fine-tuned, it is blind to the frames' order.")
        when = np.zeros((model.frames, width), np.float32)
    if (len(when), side) != (model.frames, grid):
        message = "Resizing the embeddings from %d frames of %d patches to %d of %d."
        log.info(message, len(when), side**2, model.frames, grid**2)
    patches = tensors.convolution(names.patches, model.patch, model.patch, 3, width)
    return {
        "patches": patches | {"kernel": patches["kernel"].reshape(-1, width)},
        "class_token": tensors.take(names.class_token, (1, 1, width))[0, 0] + positions[0],
        "positions": nearest(nearest(where, grid, 0), grid, 1).reshape(-1, width),
        "times": nearest(when, model.frames, 0),
    }


def block(tensors: Tensors, names: Names, model: TimeSformer, index: int) -> Tree:
    """Returns the parameters of the `DividedBlock` with this index."""
    at, width = names.block.format(index), model.width
    outputs = 3 * width // len(names.space_qkv)
    parts = [tensors.linear(at + name, width, outputs) for name in names.space_qkv]
    qkv = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=-1), *parts)
    out = tensors.linear(at + names.space_out, width, width)
    norm = tensors.norm(at + names.space_norm, width)
    if names.times:
        time_norm = tensors.norm(at + names.time_norm, width)
        time_qkv = tensors.linear(at + names.time_qkv, width, 3 * width)
        time_out = compose(
            tensors.linear(at + names.time_out, width, width),
            tensors.linear(at + names.time_linear, width, width),
        )
    else:  # Attention over time starts as a copy of that over space, whose output is zero.
        time_norm, time_qkv, time_out = norm, qkv, jax.tree.map(np.zeros_like, out)
    return {
        "time_norm": time_norm,
        "time": attention(time_qkv, time_out, model.heads),
        "space_norm": norm,
        "space": attention(qkv, out, model.heads),
        "mlp_norm": tensors.norm(at + names.mlp_norm, width),
        "mlp": mlp(tensors, at + names.up, at + names.down, width, model.hidden),
    }


def compose(first: Tree, second: Tree) -> Tree:
    """Multiplies two linear layers into one, which does the same for half the arithmetic."""
    return {
        "kernel": first["kernel"] @ second["kernel"],
        "bias": first["bias"] @ second["kernel"] + second["bias"],
    }
