"""Imports C3D's variables from the PyTorch ports of the Sports-1M weights."""

import math
from typing import NamedTuple

from capera_jax.errors import first_few
from capera_jax.models.c3d.model import C3D, DEPTHS
from capera_jax.weights.tensors import Tensors
from capera_jax.weights.trees import Tree, pixel_statistics


class Port(NamedTuple):
    """Holds one port's names for the layers, and the input that its weights expect."""

    convolutions: tuple[str, ...]
    linears: tuple[str, str]
    mean: tuple[float, float, float]  # This is in RGB order, whatever the port's own.
    bgr: bool


RECOGNISER_PREFIX = "backbone."  # A whole MMAction2 model has this before C3D's names.
SPORTS_1M = (101.41, 97.66, 90.25)
LATER = ("conv3a", "conv3b", "conv4a", "conv4b", "conv5a", "conv5b")
PORTS = (
    # c3d.pickle, of DavideA/c3d-pytorch.
    Port(("conv1", "conv2", *LATER), ("fc6", "fc7"), SPORTS_1M, bgr=True),
    # MMAction2.
    Port(
        tuple(f"{name}.conv" for name in ("conv1a", "conv2a", *LATER)),
        ("fc6", "fc7"),
        (104, 117, 128),
        bgr=False,
    ),
    # jfzhang95/pytorch-video-recognition.
    Port(
        tuple(f"features.{index}" for index in (0, 3, 6, 8, 11, 13, 16, 18)),
        ("classifier.0", "classifier.3"),
        SPORTS_1M,
        bgr=True,
    ),
)


def import_c3d(tensors: Tensors, model: C3D) -> Tree:
    """Returns C3D's variables, which take RGB frames whatever the port's own order."""
    tensors.unwrap(RECOGNISER_PREFIX)
    tensors.discard(r"(fc8|classifier\.6|cls_head\.fc_cls)\.(weight|bias)")
    port = recognise(tensors)
    params: Tree = {}
    names, inputs = iter(port.convolutions), 3
    for stage, (width, depth) in enumerate(zip(model.channels, DEPTHS, strict=True)):
        layers = params[f"stage_{stage}"] = {}
        for index in range(depth):
            layers[f"conv_{index}"] = tensors.convolution(next(names), 3, 3, 3, inputs, width)
            inputs = width
    if port.bgr:
        first = params["stage_0"]["conv_0"]
        first["kernel"] = first["kernel"][..., ::-1, :]
    cells = math.ceil(model.frames / 16) * math.ceil(model.image_size / 32) ** 2
    params["fc6"] = tensors.linear(port.linears[0], cells * inputs, model.width)
    params["fc7"] = tensors.linear(port.linears[1], model.width, model.width)
    return {"params": params, "constants": pixel_statistics(port.mean, 1)}


def recognise(tensors: Tensors) -> Port:
    """Returns the port whose names these tensors have."""
    for port in PORTS:
        if f"{port.convolutions[0]}.weight" in tensors:
            return port
    raise tensors.error(
        f"its tensors ({first_few(sorted(tensors.left), 3)}) are not named as C3D's"
    )
