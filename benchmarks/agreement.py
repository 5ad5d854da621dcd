"""Checks that this device's bfloat16 values and gradients are close to its float32 ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.dnc import PER_LANE, in_lanes
from benchmarks.parts import Result
from benchmarks.workload import TOKENS, Sizes, Training, random_clips
from capera_jax.data.packing import pack_captions
from capera_jax.models.caption_model import CaptionModel
from capera_jax.models.clips import ClipEncoder
from capera_jax.models.llama.decoders import VisionDecoder
from capera_jax.models.llama.model import Llama
from capera_jax.nn import layers
from capera_jax.nn.array_types import Array, PyTree
from capera_jax.nn.variables import PROMPT

HEADS = (4, 197, 12, 64)  # TimeSformer's, whose odd length has to be padded.


def value_and_gradients(function: Callable[..., Array], x: PyTree, *others: Any) -> PyTree:
    """Returns the function's value, and its gradients for `x` under a fixed random cotangent."""

    def both(x: PyTree, *others: Any) -> PyTree:
        value, pull = jax.vjp(lambda x: function(x, *others).astype(jnp.float32), x)
        return value, pull(jax.random.normal(jax.random.key(0), value.shape))

    return jax.device_get(jax.jit(both)(x, *others))


def exact_value_and_gradients(function: Callable[..., Array], x: PyTree, *others: Any) -> PyTree:
    """Returns the value and gradients in full float32. By default a GPU would round to TF32."""
    with jax.default_matmul_precision("highest"):
        return value_and_gradients(function, x, *others)


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def errors(found: PyTree, expected: PyTree, prefix: str = "") -> Result:
    """Returns the relative error of the value and of the worst gradient, or NaN if any is NaN."""
    value, *gradients = jax.tree.leaves(jax.tree.map(relative_error, found, expected))
    return {f"{prefix}value_error": value, f"{prefix}gradient_error": float(np.max(gradients))}


def attention(masked: bool) -> Result:
    """Compares the attention that models use here with the unfused one, in both precisions."""
    query, key, value = jax.random.normal(jax.random.key(1), (3, *HEADS), jnp.bfloat16)
    # With logits well under zero, a padded key that was not hidden would take most of the weight.
    heads = query + 1, key - 1, value
    visible = np.tri(HEADS[1], dtype=bool)[None, None] if masked else None

    def attend(heads: tuple[Array, Array, Array], bias: Any = None) -> Array:
        return layers.attend(*heads, bias=bias, visible=visible)

    unfused = partial(attend, bias=0.0)  # Attention with a bias is never fused.
    found = value_and_gradients(attend, heads)
    return (
        {"fused": layers.fusable(query, key, masked)}
        | errors(found, exact_value_and_gradients(unfused, jax.tree.map(jnp.float32, heads)))
        | errors(found, value_and_gradients(unfused, heads), "unfused_")
    )


def in_both_precisions(function: Callable[..., Array], variables: PyTree, *inputs: Any) -> Result:
    """Compares `function(dtype, variables, *inputs)` and its gradients in bfloat16 and float32."""

    def of_params(dtype: Any, params: PyTree, *inputs: Any) -> Array:
        return function(dtype, variables | {"params": params}, *inputs)

    arguments = variables["params"], *inputs
    found = value_and_gradients(partial(of_params, jnp.bfloat16), *arguments)
    return errors(found, exact_value_and_gradients(partial(of_params, jnp.float32), *arguments))


def initialised(model: nn.Module, *inputs: Any) -> PyTree:
    return nn.unbox(jax.jit(model.init)(jax.random.key(0), *inputs))


def captioner(sizes: Sizes) -> Result:
    """Checks CapERA's model at full width. It has two layers of each kind, to compile quickly."""
    shallow = replace(
        sizes, backbone=sizes.backbone.clone(layers=2), decoder=sizes.decoder.clone(layers=2)
    )
    in_float32 = Training(shallow, 2, True, jnp.float32)

    def logprobs(dtype: Any, *arguments: Any) -> Array:
        return Training(shallow, 2, True, dtype).model.apply(*arguments)

    return in_both_precisions(logprobs, in_float32.state().variables, *in_float32.batch)


def dnc(sizes: Sizes) -> Result:
    """Checks the DNC encoder on one lane of random videos."""
    lanes = in_lanes(np.random.default_rng(0).random((PER_LANE, *sizes.videos[1:]), np.float32))

    def contexts(dtype: Any, *arguments: Any) -> Array:
        return sizes.dnc.clone(dtype=dtype).apply(*arguments)[0]

    return in_both_precisions(contexts, initialised(sizes.dnc, lanes), lanes)


def siglip(sizes: Sizes) -> Result:
    """Checks SigLIP's image tower at full width, with two layers."""
    tower = sizes.siglip.clone(layers=2)
    clips = random_clips(2, 2, tower.image_size)

    def embeddings(dtype: Any, *arguments: Any) -> Array:
        return tower.clone(dtype=dtype).apply(*arguments)

    return in_both_precisions(embeddings, initialised(tower, clips), clips)


def smolvlm(sizes: Sizes) -> Result:
    """Checks SmolVLM2's training log-probabilities, and the logits of one search step.

    The tower and the language model have their full width and two layers each.
    """
    tower, language = sizes.vision.clone(layers=2), replace(sizes.language, layers=2)
    clips, image = random_clips(2, 2, tower.image_size), 0
    head, rest = np.arange(1, 20), np.array([*[image] * tower.tokens(2), *range(20, 40)])
    events = np.random.default_rng(0).integers(1, language.vocabulary, size=(2, 2, TOKENS + 1))
    captions = pack_captions(events.tolist(), range(2), (2, 1, 2 * TOKENS))

    def model(dtype: Any) -> CaptionModel:
        decoder = VisionDecoder(
            Llama(language, frozen=False, dtype=dtype), image, (len(head), len(rest))
        )
        return CaptionModel(ClipEncoder(tower.clone(dtype=dtype)), decoder)

    def logprobs(dtype: Any, *arguments: Any) -> Array:
        return model(dtype).apply(*arguments)

    def first_logits(bound: CaptionModel, clips: Array) -> Array:
        state = bound.start(bound.encode(clips, None)[0], 1, TOKENS)
        return bound.step(state, events[:, :1, 0], 0)[0]

    def logits(dtype: Any) -> np.ndarray:
        return np.asarray(jax.jit(nn.apply(first_logits, model(dtype)))(variables, clips))

    # A Llama's norms start with scales near 0, which would leave its layers without an effect.
    variables = initialised(model(jnp.float32), clips, captions)
    variables[PROMPT] = {"decoder": {"head": head, "rest": rest}}
    weights = variables["params"]["decoder"]["llama"]
    for group in (weights, weights["layers"]):
        group.update({name: 1 + scale for name, scale in group.items() if name.endswith("norm")})
    with jax.default_matmul_precision("highest"):
        expected = logits(jnp.float32)
    search = {"search_error": relative_error(logits(jnp.bfloat16), expected)}
    return in_both_precisions(logprobs, variables, clips, captions) | search
