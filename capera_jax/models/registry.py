"""Backbones and decoders by name: ours, registered ones, and those of installed packages."""

import dataclasses
from collections.abc import Mapping
from importlib import metadata
from typing import Any, Literal

import flax.linen as nn

from capera_jax.errors import InputError
from capera_jax.models.c3d.model import C3D
from capera_jax.models.lstm.model import LstmDecoder
from capera_jax.models.maxvit.model import MaxViT
from capera_jax.models.siglip.model import Siglip
from capera_jax.models.smolvlm.model import SmolVlmVision
from capera_jax.models.timesformer.model import TimeSformer
from capera_jax.models.transformer.model import TransformerDecoder

Kind = Literal["backbone", "decoder"]

OURS: dict[str, dict[str, Any]] = {
    "backbone": {
        "timesformer": TimeSformer,
        "maxvit": MaxViT,
        "c3d": C3D,
        "siglip": Siglip,
        "smolvlm": SmolVlmVision,
    },
    "decoder": {"transformer": TransformerDecoder, "lstm": LstmDecoder},
}
NEEDS = {"backbone": ("image_size",), "decoder": ("start", "step")}
_registered: dict[str, dict[str, Any]] = {kind: {} for kind in OURS}


def register(kind: Kind, name: str, module: type[nn.Module]) -> None:
    """Lets `encoder.name` or `decoder.name` choose a Flax module of your own.

    Args:
        kind: "backbone" or "decoder". docs/extending.md says what each must do.
        name: Its name in configs. A second module of the same name replaces the first.
        module: The class, not an instance.
    """
    if kind not in OURS:
        raise InputError(f"Register a {' or a '.join(OURS)}, not {kind!r}.")
    if name in OURS[kind]:
        raise InputError(f"The {kind} {name!r} is built in. Give yours another name.")
    if not (isinstance(module, type) and issubclass(module, nn.Module)):
        raise InputError(f"The {kind} {name!r} must be a subclass of flax.linen.Module.")
    if lacking := [need for need in NEEDS[kind] if not hasattr(module, need)]:
        raise InputError(f"The {kind} {name!r} has no {lacking[0]}. See docs/extending.md.")
    _registered[kind][name] = module


def find(kind: Kind, name: str) -> type[nn.Module]:
    """A name never says what to import, so opening a stranger's model runs none of their code."""
    known = OURS[kind] | _registered[kind]
    if name in known:
        return known[name]
    installed = metadata.entry_points(group=f"capera_jax.{kind}s")
    if name not in installed.names:
        raise InputError(
            f"There is no {kind} {name!r}. Choose from {', '.join([*known, *installed.names])}; "
            "or install the package that has it, or call capera_jax.register first."
        )
    register(kind, name, installed[name].load())
    return _registered[kind][name]


def defaults(module: type[nn.Module]) -> dict[str, Any]:
    """Each field's default, but for those that Flax adds."""
    fields = dataclasses.fields(module)
    return {field.name: field.default for field in fields if field.name not in ("name", "parent")}


def construct(module: type[nn.Module], offered: Mapping[str, Any]) -> Any:
    """Gives a module those of the offered values that it has fields for."""
    taken = {name: value for name, value in offered.items() if name in defaults(module)}
    try:
        return module(**taken)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot build {module.__name__}: {error}.") from error
