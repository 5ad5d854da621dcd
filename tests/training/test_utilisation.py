"""FLOP counts and collective traffic against known answers."""

import math
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AbstractMesh

from benchmarks.encoder import flops_per_clip
from capera_jax.models.timesformer.model import TimeSformer
from capera_jax.nn.layers import attend
from capera_jax.parallel.sharding import batch_sharding
from capera_jax.training.utilisation import count_flops, peak_flops
from tests.support.accelerators import Device, pretend


def count(function, *arguments):
    return count_flops(jax.make_jaxpr(function)(*arguments))


def test_the_full_size_timesformer_has_the_flops_of_its_formula():
    model, clip = TimeSformer(), jax.ShapeDtypeStruct((1, 8, 224, 224, 3), jnp.uint8)
    variables = jax.eval_shape(model.init, jax.random.key(0), clip)
    assert count(model.apply, variables, clip) == pytest.approx(flops_per_clip(model), rel=0.01)


def test_a_convolution_counts_and_a_loop_of_unknown_length_does_not():
    image, kernel = jnp.ones((2, 3, 8, 8)), jnp.ones((5, 3, 3, 3))
    assert count(lambda: jax.lax.conv(image, kernel, (1, 1), "SAME")) == 2 * 2 * 5 * 64 * 27
    loop = count(lambda n: jax.lax.fori_loop(0, n, lambda _, x: x @ x, jnp.eye(2)), 3)
    assert math.isnan(loop)


def products(n):
    """A function of so many products, of 16 FLOPs each."""
    return lambda x: jax.lax.fori_loop(0, n, lambda _, y: y @ y, x)


@pytest.mark.parametrize(("backend", "taken"), [("cpu", 1), ("gpu", 2), ("tpu", 4)])
def test_a_switch_by_platform_counts_as_the_targets_branch(backend, taken):
    def switch(x):
        return jax.lax.platform_dependent(x, cpu=products(1), cuda=products(2), default=products(4))

    jaxpr = jax.make_jaxpr(switch)(jnp.eye(2))
    with pretend(backend, Device(backend, "any kind")):
        assert count_flops(jaxpr) == taken * 16


def test_a_switch_by_data_counts_as_its_costliest_branch():
    def switch(*lengths):
        return lambda n: jax.lax.switch(n, [products(k or n) for k in lengths], jnp.eye(2))

    assert count(switch(1, 4, 2), 0) == 4 * 16
    assert math.isnan(count(switch(1, None, 2), 0))


@pytest.mark.parametrize(
    ("kinds", "teraflops"),
    [
        (["NVIDIA A100-SXM4-40GB", "A100-SXM4-80GB", "NVIDIA A100-PCIE-40GB"], 312),
        (["NVIDIA A100 80GB PCIe"], 312),
        (["NVIDIA A10"], 125),
        (["NVIDIA L4"], 121),
        (["NVIDIA L40"], 181),
        (["NVIDIA L40S"], 362),
        (["NVIDIA H100 80GB HBM3", "NVIDIA H200", "NVIDIA GH200 144G HBM3e"], 989),
        (["NVIDIA H100 PCIe"], 756),
        (["NVIDIA H100 NVL", "NVIDIA H200 NVL"], 835),
        (["NVIDIA B200"], 2250),
        (["NVIDIA GB200"], 2500),
        (["NVIDIA GeForce RTX 4090"], 165.2),
        (["TPU v3"], 123 / 2),
        (["TPU v4"], 275),
        (["TPU v5e", "TPU v5 lite"], 197),
        (["TPU v5", "TPU v5p"], 459),
        (["TPU v6e", "TPU v6 lite"], 918),
        (["TPU7x"], 2307 / 2),
        (["NVIDIA RTX A1000", "NVIDIA RTX A4000", "NVIDIA A10G", "Tesla T4", "cpu"], None),
        (["NVIDIA A100-SXM4-40GB MIG 1g.5gb", "NVIDIA GeForce RTX 4090 Laptop GPU"], None),
    ],
)
def test_a_device_has_the_peak_of_its_own_kind_or_none(kinds, teraflops, monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 8)
    device = SimpleNamespace()
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    for device.device_kind in kinds:
        assert peak_flops() == (teraflops and pytest.approx(8e12 * teraflops)), device


@pytest.mark.parametrize("sizes", [(1, 1, 1), (2, 2, 2), (1, 1, 8)], ids=str)
def test_fused_attention_counts_as_much_as_the_plain_one_on_any_mesh(sizes):
    rows = batch_sharding(AbstractMesh(sizes, ("data", "fsdp", "tensor")))
    heads = [jax.ShapeDtypeStruct((4, 64, 6, 8), jnp.bfloat16, sharding=rows)] * 3
    with pretend("cuda"):
        fused = jax.make_jaxpr(lambda *x: attend(*x))(*heads)
    assert "dot_general" not in str(fused)
    assert count_flops(fused) == count(attend, *heads)
