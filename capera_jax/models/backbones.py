"""Builds a backbone's module and loads its variables, given its name, sizes and weights."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import PRNGKeyArray

from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.models import registry
from capera_jax.nn.quantisation import narrowed
from capera_jax.storage.cache import Cache
from capera_jax.storage.files import bytes_digest, digest
from capera_jax.weights.converted import converted_once
from capera_jax.weights.tensors import RANDOM, Tensors, checkpoint_digest
from capera_jax.weights.trees import Tree

_MOST_SIZES = {"image_size": 4096, "width": 32_768, "hidden": 131_072, "layers": 256, "depths": 256}


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """Holds all that decides a backbone's features, apart from the dtype of its arithmetic."""

    name: str
    weights: str  # This is a hub id, a path or "random".
    frames: int
    sizes: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # These set module fields.
    seed: int = 0  # Random weights are drawn from this.


def stated_sizes(name: str, weights: str) -> dict[str, int]:
    """Returns the sizes that come with the weights."""
    return (
        {} if weights == RANDOM else registry.architecture("backbone", name).stated_sizes(weights)
    )


def stated_resample(name: str, weights: str) -> str | None:
    """Returns how frames are resized for these weights, or None for the module's own way."""
    architecture = registry.architecture("backbone", name)
    return None if weights == RANDOM else architecture.stated_resample(weights)


def source_modules(module: nn.Module) -> list[str]:
    """Returns the names of the files that define a module and import its weights."""
    home = type(module).__module__
    beside = (x for x in registry.built_in("backbone").values() if x.module.__module__ == home)
    return [home, *(x.import_weights.__module__ for x in beside if x.import_weights)]


def make_backbone(spec: BackboneSpec, dtype: Any, remat: bool = False) -> Any:
    """Builds the module, without reading any file."""
    module = registry.find("backbone", spec.name)
    offered = {"dtype": dtype, "remat": remat, "frames": spec.frames}
    defaults = {name: x for name, x in registry.defaults(module).items() if name not in offered}
    if unknown := sorted(spec.sizes.keys() - defaults.keys()):
        raise InputError(
            f"The backbone {spec.name} has no size {', '.join(unknown)}. "
            f"Its sizes are {', '.join(sorted(defaults))}. Take the others out of encoder.sizes."
        )
    sizes = {name: _checked(name, size, defaults[name]) for name, size in spec.sizes.items()}
    return registry.construct(module, offered | sizes)


def _checked(name: str, size: Any, default: Any) -> Any:
    size = tuple(size) if isinstance(size, list) else size
    if type(default) in (int, tuple):
        numbers = size if isinstance(size, tuple) else (size,)
        positive = numbers and all(type(number) is int and number > 0 for number in numbers)
        if type(size) is not type(default) or not positive:
            raise InputError(
                f"encoder.sizes.{name} must be positive and whole, in the form of {default}."
            )
        most = _MOST_SIZES.get(name, math.inf)
        refuse_if(
            max(numbers) > most, f"encoder.sizes.{name} is {size}, and the limit is {most:,}."
        )
    return size


def _one_clip(spec: BackboneSpec, model: Any, key: PRNGKeyArray) -> tuple[jax.Array, Tree]:
    """Returns the features of a black clip, and the random variables that give them."""
    frames = jnp.zeros((1, spec.frames, model.image_size, model.image_size, 3), jnp.uint8)
    features, variables = model.init_with_output(key, frames)
    return features, nn.unbox(variables)


def output_shape(spec: BackboneSpec) -> tuple[int, int]:
    """Returns the number of tokens for one clip, and their width."""
    model = make_backbone(spec, jnp.float32)
    if spec.name in registry.built_in("backbone"):  # Ours are too slow to trace at each start.
        return model.tokens(spec.frames), model.width
    features, _ = jax.eval_shape(functools.partial(_one_clip, spec, model), jax.random.key(0))
    if features.ndim != 3:
        raise InputError(
            f"The backbone {spec.name} must give [clips, tokens, width], not {features.shape}."
        )
    return features.shape[1:]


def registered_identity(spec: BackboneSpec, load: Callable[[], Tree]) -> dict[str, str]:
    """Returns digests of a registered backbone's program and imported variables, for a cache's key.

    Its code may be edited anywhere, and it must not get its old features then.
    """
    if spec.name in registry.built_in("backbone"):
        return {}
    program = jax.jit(functools.partial(_one_clip, spec, make_backbone(spec, jnp.float32)))
    identity = {"program": digest(program.lower(jax.random.key(0)).as_text())}
    if spec.weights != RANDOM:
        arrays = jax.tree.leaves(load())
        identity["variables"] = digest([bytes_digest(array.tobytes()) for array in arrays])
    return identity


def load_variables(spec: BackboneSpec) -> Tree:
    """Returns "params" and "constants", as plain trees of float32 NumPy arrays."""
    model, key = make_backbone(spec, jnp.float32), jax.random.key(spec.seed)

    def initialise(key: PRNGKeyArray) -> Tree:
        return _one_clip(spec, model, key)[1]

    if spec.weights == RANDOM:
        # This runs once, and optimising the code that draws each tensor takes far longer than it.
        hasty = jax.jit(initialise, compiler_options={"xla_backend_optimization_level": 1})
        return jax.device_get(hasty(key))
    tensors = Tensors.open(spec.weights)
    tensors.unwrap("module.")  # PyTorch's data-parallel wrappers add this.
    architecture = registry.architecture("backbone", spec.name)
    if architecture.language_model:
        tensors.discard(architecture.language_model.tensor_names)
    variables = (architecture.import_weights or _import_registered)(tensors, model)
    tensors.finish()

    shapes = jax.eval_shape(initialise, key)
    if missed := _paths(shapes) ^ _paths(variables):
        raise InputError(
            f"The weight import of {spec.name} and its module must have the same variables, "
            f"but only one of them has {first_few(sorted(missed))}."
        )

    def check(where: Any, wanted: jax.ShapeDtypeStruct, found: np.ndarray) -> np.ndarray:
        if found.shape != wanted.shape:
            name = jax.tree_util.keystr(where, simple=True, separator="/")
            raise tensors.error(f"{name} comes out as {found.shape}, not {wanted.shape}")
        return np.ascontiguousarray(found, np.float32)

    return jax.tree.map_with_path(check, shapes, variables)


def converted_variables(spec: BackboneSpec, precision: str, cache: Cache) -> Tree:
    """Returns the variables of a frozen backbone, with its kernels as this precision takes them."""
    model = make_backbone(spec, jnp.float32)

    def convert() -> Tree:
        return narrowed(load_variables(spec), getattr(model, "kernels", {}), precision)

    # Random weights are only for trials, and no key would follow a registered backbone's code.
    if spec.weights == RANDOM or spec.name not in registry.built_in("backbone"):
        return convert()
    affects = weights_digest(spec, cache), precision
    return converted_once(cache, convert, source_modules(model), *affects)


def _paths(variables: Tree) -> set[str]:
    return set(traverse_util.flatten_dict(variables, sep="/"))


def _import_registered(tensors: Tensors, model: Any) -> Tree:
    if not hasattr(model, "import_weights"):
        raise InputError(
            f"{type(model).__name__} has no import_weights. Write it or set encoder.weights=random."
        )
    by_name = {name: np.asarray(tensor) for name, tensor in tensors.left.items()}
    tensors.discard(".*")
    try:
        return model.import_weights(by_name)
    except KeyError as error:
        raise tensors.error(f"the tensor {error} is missing") from error


def weights_digest(spec: BackboneSpec, cache: Cache) -> str:
    """Returns a digest of what `load_variables` gives, from the content of its files."""
    source = spec.seed if spec.weights == RANDOM else checkpoint_digest(spec.weights, cache)
    return digest([spec.name, spec.frames, dict(spec.sizes), source])
