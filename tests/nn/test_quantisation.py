"""Products in int8."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from capera_jax.models.siglip.model import Siglip
from capera_jax.models.smolvlm.model import SmolVlmVision
from capera_jax.models.timesformer.model import TimeSformer
from capera_jax.nn.linear import matmul
from capera_jax.nn.quantisation import Int8Kernel, narrowed

SIZES = {"image_size": 32, "patch": 8, "width": 32, "layers": 2, "heads": 2, "hidden": 64}
RNG = np.random.default_rng(0)


def quantised(kernel, axes):
    return narrowed({"kernel": kernel}, {"kernel": axes}, "int8")["kernel"]


@pytest.mark.parametrize(
    ("subscripts", "shape", "axes", "options"),
    [
        ("bti,io->bto", (6, 4), (0,), {}),
        ("bti,ioh->btoh", (6, 4, 3), (0,), {}),
        ("bti,tio->bo", (5, 6, 4), (0, 1), {"inputs": 2}),
        ("bti,oi->bto", (4, 6), (1,), {"outputs_first": True}),
    ],
)
def test_numbers_that_int8_holds_are_multiplied_exactly(subscripts, shape, axes, options):
    x, kernel = (RNG.choice([-127, 127], size).astype("f") for size in [(2, 5, 6), shape])
    x[..., 1:] = RNG.integers(-127, 128, (2, 5, 5))
    x[0] /= 1024  # Each token has a scale of its own, and so has each output.
    kernel *= 2.0 ** RNG.integers(-9, 9, kernel.max(axes, keepdims=True).shape)
    product = matmul(x, quantised(kernel, axes), np.float32, **options)
    np.testing.assert_allclose(product, np.einsum(subscripts, x, kernel), rtol=1e-6)


def test_zeros_stay_zeros():
    x, kernel = np.array([[0, 0], [1, 1]], "f"), np.array([[0, 2], [0, 2]], "f")
    np.testing.assert_allclose(matmul(x, quantised(kernel, (0,)), np.float32), [[0, 0], [0, 4]])


def test_siglip_keeps_the_kernels_whose_inputs_have_outliers():
    kernels = {name: {"kernel": np.ones((2, 2), "f")} for name in ("up", "down")}
    narrow = narrowed({"mlp": kernels}, Siglip.kernels, "int8")["mlp"]
    assert [type(narrow[name]["kernel"]) for name in kernels] == [Int8Kernel, np.ndarray]


@pytest.mark.parametrize(
    "tower",
    [
        Siglip(**SIZES),
        SmolVlmVision(**SIZES, tower_width=32, shuffle=2),
        TimeSformer(**SIZES, frames=2),
    ],
    ids=lambda tower: type(tower).__name__,
)
def test_a_tower_in_int8_gives_nearly_its_float_tokens(tower):
    frames = RNG.integers(256, size=(2, 2, 32, 32, 3), dtype=np.uint8)
    variables = jax.device_get(nn.unbox(jax.jit(tower.init)(jax.random.key(0), frames)))
    narrow = narrowed(variables, tower.kernels, "int8")
    leaves = jax.tree.leaves(narrow, is_leaf=lambda x: isinstance(x, Int8Kernel))
    assert sum(isinstance(leaf, Int8Kernel) for leaf in leaves) >= 5
    exact, ours = (jax.jit(tower.apply)(weights, frames) for weights in (variables, narrow))
    assert 0 < np.linalg.norm(ours - exact) < 0.02 * np.linalg.norm(exact)
