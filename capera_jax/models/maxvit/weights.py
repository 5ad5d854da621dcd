"""Imports MaxViT's variables from timm's `maxvit_*_tf_*` files."""

import numpy as np

from capera_jax.models.maxvit.model import EXPANSION, MaxViT
from capera_jax.weights.tensors import Tensors
from capera_jax.weights.trees import Tree, attention, mlp, pixel_statistics, stack

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET_21K_CLASSES = 21843
NORMS = {"input_norm": "pre_norm", "up_norm": "norm1", "depthwise_norm": "norm2"}


def import_maxvit(tensors: Tensors, model: MaxViT) -> Tree:
    """Returns MaxViT's variables, without timm's head."""
    params = {
        "stem_1": tensors.convolution("stem.conv1", 3, 3, 3, model.stem),
        "stem_2": tensors.convolution("stem.conv2", 3, 3, model.stem, model.stem),
    }
    constants = input_statistics(tensors, model)
    params["stem_norm"], constants["stem_norm"] = batch_norm(tensors, "stem.norm1", model.stem)
    inputs = model.stem
    for stage, (width, depth) in enumerate(zip(model.widths, model.depths, strict=True)):
        at, name = f"stages.{stage}.blocks", f"stage_{stage}"
        first = block(tensors, f"{at}.0", model, inputs, width)
        params[f"{name}_first"], constants[f"{name}_first"] = first
        if rest := [block(tensors, f"{at}.{i}", model, width, width) for i in range(1, depth)]:
            params[f"{name}_rest"], constants[f"{name}_rest"] = stack(rest)
        inputs = width
    tensors.discard(r"head\.(norm|pre_logits\.fc|fc)\.(weight|bias)|.*\.num_batches_tracked")
    return {"params": params, "constants": constants}


def input_statistics(tensors: Tensors, model: MaxViT) -> Tree:
    """Returns the pixel statistics. Only the ImageNet-1K files at 224 px use ImageNet's."""
    classes = len(tensors.take("head.fc.bias", (None,))) if "head.fc.bias" in tensors else None
    is_1k_at_224 = model.image_size == 224 and classes != IMAGENET_21K_CLASSES
    mean, std = 255 * np.array(IMAGENET if is_1k_at_224 else (0.5, 0.5))
    return pixel_statistics(mean, std)


def batch_norm(tensors: Tensors, name: str, width: int) -> tuple[Tree, Tree]:
    """Returns the parameters and the constants of a `FixedBatchNorm`."""
    params = tensors.norm(name, width)
    mean = tensors.take(f"{name}.running_mean", (width,))
    variance = tensors.take(f"{name}.running_var", (width,))
    return params, {"mean": mean, "variance": variance}


def block(tensors: Tensors, at: str, model: MaxViT, inputs: int, width: int) -> tuple[Tree, Tree]:
    """Returns the parameters and the constants of a `MaxViTBlock`."""
    params, constants = mbconv(tensors, f"{at}.conv", inputs, width)
    window = partitioned_block(tensors, f"{at}.attn_block", model, width)
    grid = partitioned_block(tensors, f"{at}.attn_grid", model, width)
    return {"conv": params, "window": window, "grid": grid}, {"conv": constants}


def mbconv(tensors: Tensors, at: str, inputs: int, width: int) -> tuple[Tree, Tree]:
    """Returns the parameters and the constants of an `MBConv`."""

    def pointwise(name: str, inputs: int, outputs: int, bias: bool = True) -> Tree:
        layer = tensors.convolution(f"{at}.{name}", 1, 1, inputs, outputs, bias=bias)
        return layer | {"kernel": layer["kernel"][0, 0]}

    wide, narrow = width * EXPANSION, width // EXPANSION
    params = {
        "up": pointwise("conv1_1x1", inputs, wide, bias=False),
        "depthwise": tensors.convolution(f"{at}.conv2_kxk", 3, 3, 1, wide, bias=False),
        "squeeze": pointwise("se.fc1", wide, narrow),
        "excite": pointwise("se.fc2", narrow, wide),
        "down": pointwise("conv3_1x1", wide, width),
    }
    if inputs != width:
        params["shortcut"] = pointwise("shortcut.expand", inputs, width)
    constants = {}
    for (ours, theirs), channels in zip(NORMS.items(), (inputs, wide, wide), strict=True):
        params[ours], constants[ours] = batch_norm(tensors, f"{at}.{theirs}", channels)
    return params, constants


def partitioned_block(tensors: Tensors, at: str, model: MaxViT, width: int) -> Tree:
    """Returns the parameters of a `PartitionedBlock`."""
    heads, span = width // model.head_size, 2 * model.window - 1
    table = f"{at}.attn.rel_pos.relative_position_bias_table"
    qkv = tensors.linear(f"{at}.attn.qkv", width, 3 * width)
    return {
        "offsets": tensors.take(table, (heads, span, span)),
        "block": {
            "attention_norm": tensors.norm(f"{at}.norm1", width),
            "attention": attention(qkv, tensors.linear(f"{at}.attn.proj", width, width), heads),
            "mlp_norm": tensors.norm(f"{at}.norm2", width),
            "mlp": mlp(tensors, f"{at}.mlp.fc1", f"{at}.mlp.fc2", width, EXPANSION * width),
        },
    }
