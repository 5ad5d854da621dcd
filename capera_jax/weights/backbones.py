"""The table of backbones, and the way from a name and a source to a module and its variables."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from capera_jax.errors import InputError
from capera_jax.files import digest, file_digest
from capera_jax.models.backbone import Backbone
from capera_jax.models.c3d import C3D
from capera_jax.models.maxvit import MaxViT
from capera_jax.models.siglip import Siglip
from capera_jax.models.timesformer import TimeSformer
from capera_jax.weights import siglip
from capera_jax.weights.c3d import import_c3d
from capera_jax.weights.maxvit import import_maxvit
from capera_jax.weights.tensors import Tensors, locate, read_tensors
from capera_jax.weights.timesformer import import_timesformer
from capera_jax.weights.trees import Tree

RANDOM = "random"


class Entry(NamedTuple):
    module: type[Backbone]
    importer: Callable[[Tensors, Any], Tree]
    unused: str = ""  # Matches the tensors of its files that need not even be read.
    sizes: Callable[[str], dict[str, int]] = lambda source: {}  # As stated beside the weights.


BACKBONES = {
    "timesformer": Entry(TimeSformer, import_timesformer),
    "maxvit": Entry(MaxViT, import_maxvit),
    "c3d": Entry(C3D, import_c3d),
    "siglip": Entry(Siglip, siglip.import_siglip, siglip.NOT_IMAGE, siglip.configured_sizes),
}


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """All that decides a backbone's features, apart from the dtype of its arithmetic."""

    name: str
    weights: str  # A hub id, a path or "random".
    frames: int
    sizes: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Overrides module fields.
    seed: int = 0  # Of random weights.


def make_backbone(spec: BackboneSpec, dtype: Any, remat: bool = False) -> Backbone:
    """The module alone; no file is read."""
    if spec.name not in BACKBONES:
        raise InputError(f"There is no backbone {spec.name!r}. Choose from {', '.join(BACKBONES)}.")
    module = BACKBONES[spec.name].module
    defaults = {field.name: field.default for field in dataclasses.fields(module)}
    known = sorted(defaults.keys() - {"dtype", "remat", "frames", "name", "parent"})
    if unknown := sorted(set(spec.sizes) - set(known)):
        raise InputError(
            f"The backbone {spec.name} has no size {', '.join(unknown)}. "
            f"Its sizes are {', '.join(known)}."
        )
    sizes: dict[str, Any] = {
        name: tuple(x) if isinstance(x, list) else x for name, x in spec.sizes.items()
    }
    if "frames" in defaults:
        sizes["frames"] = spec.frames
    try:
        for name, size in sizes.items():
            check_size(name, size, defaults[name])
        return module(dtype=dtype, remat=remat, **sizes)
    except ValueError as error:
        raise InputError(f"Cannot build {spec.name} with the sizes {sizes}: {error}.") from error


def check_size(name: str, size: Any, default: Any) -> None:
    numbers = size if isinstance(size, tuple) else (size,)
    is_counts = bool(numbers) and all(type(n) is int and n > 0 for n in numbers)
    if type(size) is not type(default) or not is_counts:
        raise ValueError(f"{name} must be positive and whole, in the form of {default}")


def load_variables(spec: BackboneSpec) -> Tree:
    """The collections "params" and "constants", as plain trees of float32 NumPy arrays."""
    model, key = make_backbone(spec, jnp.float32), jax.random.key(spec.seed)

    def initialise(key: PRNGKeyArray) -> Tree:
        frames = jnp.zeros((1, spec.frames, model.image_size, model.image_size, 3), jnp.uint8)
        return nn.unbox(model.init(key, frames))

    if spec.weights == RANDOM:
        # This runs once, and optimising the code that draws each tensor takes far longer than it.
        hasty = jax.jit(initialise, compiler_options={"xla_backend_optimization_level": 1})
        return jax.device_get(hasty(key))
    path = locate(spec.weights)
    tensors = Tensors(read_tensors(path, BACKBONES[spec.name].unused), path)
    tensors.unwrap("module.")  # Left by PyTorch's data-parallel wrappers.
    variables = BACKBONES[spec.name].importer(tensors, model)
    tensors.finish()

    def check(where: Any, wanted: jax.ShapeDtypeStruct, found: np.ndarray) -> np.ndarray:
        if found.shape != wanted.shape:
            name = jax.tree_util.keystr(where, simple=True, separator="/")
            raise tensors.error(f"{name} comes out as {found.shape}, not {wanted.shape}")
        return np.ascontiguousarray(found, np.float32)

    return jax.tree.map_with_path(check, jax.eval_shape(initialise, key), variables)


def weights_digest(spec: BackboneSpec) -> str:
    """A short name for what `load_variables` gives. It follows a file's content, not its path."""
    source = spec.seed if spec.weights == RANDOM else file_digest(locate(spec.weights))
    return digest([spec.name, spec.frames, dict(spec.sizes), source])
