"""When cuDNN is asked, and that the way it is called gives the plain path's values."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capera_jax.data.packing import pack_captions
from capera_jax.models.timesformer.model import TimeSformer
from capera_jax.nn.fused import MASKS_SINCE
from capera_jax.nn.layers import attend
from tests.support.accelerators import Device, fusing_without_cudnn, pretend
from tests.support.commands import run_on_devices
from tests.support.tiny_models import contexts, scramble, tiny_model

TURING = Device("gpu", "NVIDIA GeForce RTX 2080 Ti", "7.5")
BLACKWELL = Device("gpu", "NVIDIA B200", "10.0")
AMD = Device("gpu", "AMD Instinct MI300X", "gfx942")


def lowered_gradient(tokens=197, keys=None, size=64, dtype=jnp.bfloat16, device=None, **more):
    def total(query, key):
        return attend(query, key, key, **more).sum()

    query, key = (jax.ShapeDtypeStruct((2, n, 3, size), dtype) for n in (tokens, keys or tokens))
    with pretend("cuda", device):
        traced = jax.jit(jax.grad(total, (0, 1))).trace(query, key)
    return traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    "case",
    [{}, {"tokens": 196}, {"tokens": 64}, {"size": 128}, {"size": 72}, {"device": BLACKWELL}],
    ids=str,
)
def test_the_gradient_has_a_fused_kernel(case):
    assert "__cudnn$fmhaSoftmaxBackward" in lowered_gradient(**case)


@pytest.mark.parametrize(
    "case",
    [
        *({"tokens": 63}, {"keys": 198}, {"size": 136}, {"size": 60}, {"dtype": "float32"}),
        *({"device": TURING}, {"device": AMD}, {"bias": 1.0}),
    ],
    ids=str,
)
def test_what_the_kernel_cannot_do_well_takes_the_plain_path(case):
    assert "cudnn" not in lowered_gradient(**case)


def test_a_mask_is_fused_exactly_where_jax_spares_it_a_gradient(monkeypatch):
    visible = np.tri(197, dtype=bool)[None, None]
    fused = "cudnn" in lowered_gradient(visible=visible)
    assert fused == (jax.__version_info__ >= MASKS_SINCE)

    monkeypatch.setattr("capera_jax.nn.fused.MASKS_SINCE", (0,))
    (call,) = (x for x in lowered_gradient(visible=visible).splitlines() if "Backward" in x)
    results = call.rpartition("->")[2]
    assert fused == ("198x198" not in results)


def assert_fused_equals_plain(function, *arguments):
    def value_and_gradients():
        return jax.jit(jax.value_and_grad(lambda x: jnp.sin(function(*x)).sum()))(arguments)

    with fusing_without_cudnn():
        fused = value_and_gradients()
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-4, equal_nan=False),
        fused,
        value_and_gradients(),
    )


@pytest.mark.parametrize("tokens", [7, 8])
def test_fused_attention_has_the_layout_of_the_plain_one(tokens):
    heads = jax.random.normal(jax.random.key(0), (3, 2, 4, tokens, 2, 8))
    assert_fused_equals_plain(lambda *x: attend(*x) * heads[0], *heads)


def test_one_mask_serves_every_row():
    heads = jax.random.normal(jax.random.key(0), (3, 4, 7, 2, 8))
    causal = np.tri(7, dtype=bool)[None, None]
    assert_fused_equals_plain(lambda *x: attend(*x, visible=causal), *heads)


def test_timesformer_is_the_same_when_fused():
    model = TimeSformer(image_size=32, width=16, frames=3, layers=2, heads=2, hidden=16, remat=True)
    frames = np.random.default_rng(0).integers(256, size=(2, 3, 32, 32, 3), dtype=np.uint8)
    variables = nn.unbox(jax.jit(model.init)(jax.random.key(0), frames))
    assert_fused_equals_plain(lambda x: model.apply(x, frames), scramble(variables, 0.1))


@pytest.mark.parametrize("length", [11, 12])
def test_packed_captions_are_the_same_when_fused(length):
    model, variables = tiny_model("transformer")
    events = [[[0, 2, 3, 1], [0, 4, 1]], [[0, 5, 5, 2, 1]], [[0, 3, 1]]]
    captions = pack_captions(events, range(3), (2, 2, length))
    assert_fused_equals_plain(lambda x: model.apply(x, contexts(3), captions), variables)


def test_fused_attention_has_the_same_gradients_on_every_mesh():
    run_on_devices("tests.support.fused_on_meshes", 8)
