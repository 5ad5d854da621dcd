"""Finds backbones and decoders by name: in our folders, registered, or in installed packages."""

import dataclasses
import functools
import importlib
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import flax.linen as nn

from capera_jax import models
from capera_jax.errors import InputError
from capera_jax.models.architecture import Architecture, Kind
from capera_jax.weights.hub import split_revision

REQUIRED = {"backbone": ("image_size",), "decoder": ("start", "step")}
_registered: dict[str, dict[str, Architecture]] = {kind: {} for kind in REQUIRED}


@functools.cache
def built_in(kind: Kind) -> dict[str, Architecture]:
    """Returns what each models/<name>/architecture.py of this kind declares, by that name."""
    files = (file for root in models.__path__ for file in Path(root).glob("*/architecture.py"))
    declared = {
        name: importlib.import_module(f"{models.__name__}.{name}.architecture").ARCHITECTURE
        for name in sorted(file.parent.name for file in files)
    }
    return {name: found for name, found in declared.items() if found.kind == kind}


def register(kind: Kind, name: str, module: type[nn.Module]) -> None:
    """Lets `encoder.name` or `decoder.name` choose a Flax module of your own.

    Args:
        kind: "backbone" or "decoder". docs/extending.md says what each must do.
        name: Its name in configs. A second module of the same name replaces the first.
        module: The class, not an instance.
    """
    if kind not in REQUIRED:
        raise InputError(f"Register a {' or a '.join(REQUIRED)}, not {kind!r}.")
    if name in built_in(kind):
        raise InputError(f"The {kind} {name!r} is built in. Give yours another name.")
    if not (isinstance(module, type) and issubclass(module, nn.Module)):
        raise InputError(f"The {kind} {name!r} must be a subclass of flax.linen.Module.")
    if lacking := [need for need in REQUIRED[kind] if not hasattr(module, need)]:
        raise InputError(f"The {kind} {name!r} has no {lacking[0]}. See docs/extending.md.")
    _registered[kind][name] = Architecture(module, kind=kind)


def architecture(kind: Kind, name: str) -> Architecture:
    """Looks a name up. It is never a path to import, so a stranger's model can run no code."""
    known = built_in(kind) | _registered[kind]
    if name in known:
        return known[name]
    installed = metadata.entry_points(group=f"capera_jax.{kind}s")
    if name not in installed.names:
        choices = ", ".join(sorted({*known, *installed.names}))
        raise InputError(
            f"There is no {kind} {name!r}. Choose from {choices}; "
            "or install the package that has it, or call capera_jax.register first. A new folder "
            "under models/ is found only if the clone was installed with `pip install -e .`."
        )
    register(kind, name, installed[name].load())
    return _registered[kind][name]


def find(kind: Kind, name: str) -> type[nn.Module]:
    """Returns the Flax class of the backbone or decoder with this name."""
    return architecture(kind, name).module


def licence(source: str) -> str:
    """Returns the licence of the weights with this hub id or published file name."""
    name, _ = split_revision(source)
    for declared in (*built_in("decoder").values(), *built_in("backbone").values()):
        for pattern, terms in declared.licences.items():
            if re.fullmatch(pattern, name):
                return terms
    return "Not known to us: check where they came from"


def defaults(module: type[nn.Module]) -> dict[str, Any]:
    """Returns the default of each of a module's fields, except those that Flax adds."""
    fields = dataclasses.fields(module)
    return {field.name: field.default for field in fields if field.name not in ("name", "parent")}


def construct(module: type[nn.Module], offered: Mapping[str, Any]) -> Any:
    """Builds a module from those of the offered values for which it has fields."""
    taken = {name: value for name, value in offered.items() if name in defaults(module)}
    try:
        return module(**taken)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot build {module.__name__}: {error}.") from error
