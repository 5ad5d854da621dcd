"""The forms of products that are faster, against the plain ones that they stand for."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capera_jax.nn.layers import MANY_TOKENS, attend
from capera_jax.nn.precision import einsum_float32

plain = partial(jnp.einsum, preferred_element_type=jnp.float32)
PRODUCTS = [
    ("i,io->o", (32,), (32, 24)),
    ("ltf,fg->ltg", (2, 5, 32), (32, 24)),
    ("...d,vd->...v", (2, 5, 32), (24, 32)),
]


def value_and_gradients(product, subscripts, x_shape, y_shape, dtype):
    rng = np.random.default_rng(0)
    x, y = (jnp.asarray(rng.standard_normal(shape), dtype) for shape in (x_shape, y_shape))
    value, pull = jax.vjp(partial(product, subscripts), x, y)
    return value, *pull(jnp.cos(value))


@pytest.mark.parametrize("case", PRODUCTS, ids=lambda case: case[0])
def test_in_float32_it_is_einsum(case):
    ours, expected = (value_and_gradients(f, *case, jnp.float32) for f in (einsum_float32, plain))
    np.testing.assert_array_equal(ours[0], expected[0], strict=True)
    # Autodiff orders the operands otherwise, and some processors then sum in another order.
    for found, wanted in zip(ours[1:], expected[1:], strict=True):
        assert found.dtype == jnp.float32
        assert np.linalg.norm(found - wanted) < 2**-21 * np.linalg.norm(wanted)


@pytest.mark.parametrize("case", PRODUCTS, ids=lambda case: case[0])
def test_in_bfloat16_only_the_cotangent_is_rounded(case):
    ours, expected = (value_and_gradients(f, *case, jnp.bfloat16) for f in (einsum_float32, plain))
    np.testing.assert_array_equal(ours[0], expected[0], strict=True)
    for found, wanted in zip(ours[1:], expected[1:], strict=True):
        assert found.dtype == jnp.bfloat16
        found, wanted = np.float32(found), np.float32(wanted)
        assert np.linalg.norm(found - wanted) < 2**-7 * np.linalg.norm(wanted)


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 0.03)])
def test_long_attention_head_by_head_is_attention(dtype, tolerance):
    shape = (3, 2, MANY_TOKENS, 2, 8)
    heads = jnp.asarray(np.random.default_rng(0).standard_normal(shape), dtype)

    def value_and_gradient(attention, heads):
        value, pull = jax.vjp(lambda heads: attention(*heads).astype(jnp.float32), heads)
        return value, np.float32(pull(jnp.cos(value))[0])

    ours = value_and_gradient(attend, heads)
    exact = value_and_gradient(jax.nn.dot_product_attention, heads.astype(jnp.float32))
    for found, wanted in zip(ours, exact, strict=True):
        assert np.linalg.norm(found - wanted) < tolerance * np.linalg.norm(wanted)
