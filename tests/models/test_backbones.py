"""What every backbone promises, on tiny ones with random weights, and the shared layers."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capera_jax.errors import InputError
from capera_jax.models.backbones import BackboneSpec, load_variables, make_backbone, weights_digest
from capera_jax.models.maxvit.model import Depthwise
from capera_jax.nn.layers import attend, exact_gelu
from capera_jax.storage.cache import Cache

TINY = {
    "timesformer": {"patch": 8, "layers": 2, "heads": 2, "hidden": 24},
    "maxvit": {"stem": 8, "depths": [2], "head_size": 8},
    "siglip": {"patch": 8, "layers": 2, "heads": 2, "hidden": 24},
    "c3d": {"channels": [8, 8, 8, 8, 8]},
}
CLIPS = np.random.default_rng(0).integers(0, 256, (2, 8, 16, 16, 3), np.uint8)
every_backbone = pytest.mark.parametrize("name", TINY)


def tiny(name):
    return BackboneSpec(name, "random", 8, TINY[name] | {"image_size": 16, "width": 16})


@functools.cache
def variables(name):
    return load_variables(tiny(name))


@functools.cache
def encoder(name, dtype=jnp.float32):
    apply = jax.jit(make_backbone(tiny(name), dtype).apply)
    return lambda clips: np.asarray(apply(variables(name), clips))


@pytest.mark.parametrize(
    ("name", "tokens"), [("timesformer", 9), ("maxvit", 8), ("siglip", 8), ("c3d", 1)]
)
def test_a_clips_tokens_do_not_depend_on_the_rest_of_its_batch(name, tokens):
    features, changed = encoder(name)(CLIPS), encoder(name)(np.stack([CLIPS[0], CLIPS[1] // 2]))
    assert features.shape == (2, tokens, 16)
    np.testing.assert_allclose(changed[0], features[0], atol=1e-6)
    assert np.abs(changed[1] - features[1]).max() > 0.01


@every_backbone
def test_only_a_per_frame_backbone_is_blind_to_the_order_of_frames(name):
    forward, backward = encoder(name)(np.stack([CLIPS[0], CLIPS[0, ::-1]]))[:, -8:]
    is_blind = np.allclose(forward, backward[::-1], atol=1e-3)
    assert is_blind == make_backbone(tiny(name), jnp.float32).per_frame


@every_backbone
def test_bfloat16_stays_close_to_float32(name):
    exact, rough = encoder(name)(CLIPS), encoder(name, jnp.bfloat16)(CLIPS)
    assert 1e-4 < np.linalg.norm(rough.astype(np.float32) - exact) / np.linalg.norm(exact) < 0.03


@every_backbone
def test_rematerialised_gradients_reach_every_parameter_and_match_finite_differences(name):
    model, start = make_backbone(tiny(name), jnp.float32, remat=True), variables(name)
    probe = np.random.default_rng(1).normal(size=encoder(name)(CLIPS).shape)

    @jax.jit
    @jax.value_and_grad
    def loss(params):
        return jnp.sum(probe * model.apply(start | {"params": params}, CLIPS))

    def loss_along_gradient(step):
        return loss(jax.tree.map(lambda x, g: x + step * g / norm, start["params"], gradients))[0]

    gradients = jax.device_get(loss(start["params"])[1])
    assert all(np.abs(leaf).max() > 0 for leaf in jax.tree.leaves(gradients))
    norm = np.sqrt(sum(np.sum(leaf**2) for leaf in jax.tree.leaves(gradients)))
    slope = (loss_along_gradient(1e-3) - loss_along_gradient(-1e-3)) / 2e-3
    assert float(slope) == pytest.approx(norm, rel=0.03)


def test_random_weights_and_their_digest_follow_the_seed(tmp_path):
    spec = tiny("timesformer")
    other = dataclasses.replace(spec, seed=1)
    jax.tree.map(np.testing.assert_array_equal, load_variables(spec), variables(spec.name))
    assert (
        load_variables(other)["params"]["times"] != variables(spec.name)["params"]["times"]
    ).all()
    first, again, reseeded = (
        weights_digest(one, Cache(tmp_path)) for one in (spec, tiny("timesformer"), other)
    )
    assert first == again != reseeded


@pytest.mark.parametrize(
    ("name", "sizes", "message"),
    [
        ("resnet", {}, "Choose from c3d, maxvit, siglip"),
        ("maxvit", {"layers": 2}, "no size layers. Its sizes are depths"),
        ("maxvit", {"image_size": 100}, "multiple of 32"),
        ("maxvit", {"depths": 2}, r"in the form of \(2, 2, 5, 2\)"),
        ("maxvit", {"depths": []}, "depths must be"),
        ("timesformer", {"heads": 0}, "heads must be positive"),
        ("timesformer", {"heads": 7}, "heads must divide width"),
        ("c3d", {"channels": [8]}, "5 widths"),
    ],
)
def test_a_wrong_name_or_size_is_explained(name, sizes, message):
    with pytest.raises(InputError, match=message):
        make_backbone(BackboneSpec(name, "random", 8, sizes), jnp.float32)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_depthwise_sum_is_a_grouped_convolution(stride):
    random = np.random.default_rng(0)
    x, kernel = (random.standard_normal(s, np.float32) for s in [(2, 6, 6, 4), (3, 3, 1, 4)])
    layout = ("NHWC", "HWIO", "NHWC")
    expected = jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), "SAME", dimension_numbers=layout, feature_group_count=4
    )
    found = jax.jit(Depthwise(stride).apply)({"params": {"kernel": kernel}}, x)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_attention_matches_jaxs_own_even_where_the_logits_would_overflow():
    query, key, value = np.random.default_rng(0).standard_normal((3, 2, 5, 3, 4), np.float32)
    bias = np.where(np.tri(5), 100, -np.inf).astype(np.float32)[None, None]
    expected = jax.jit(jax.nn.dot_product_attention)(query, key, value, bias)
    np.testing.assert_allclose(jax.jit(attend)(query, key, value, bias), expected, atol=1e-4)


def test_gelu_matches_jaxs_exact_one():
    x = np.linspace(-8, 8, 101, dtype=np.float32)
    np.testing.assert_allclose(exact_gelu(x), jax.nn.gelu(x, approximate=False), atol=2e-6)
