from contextlib import nullcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capera_jax.models.dnc import allocation, links, memory, products
from tests.support import accelerators, reference_dnc

SLOTS, WIDTH, HEADS = 12, 5, 2
INTERFACE = sum(memory.interface_sizes(WIDTH, HEADS))


def random(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


@pytest.fixture(params=["cpu", "accelerator"])
def each_form(request):
    with nullcontext() if request.param == "cpu" else accelerators.pretend("cuda"):
        yield


def test_memory_follows_the_equations_over_many_steps(each_form):
    @jax.jit
    def step(state, vector):
        return memory.step(state, memory.parse(vector, WIDTH, HEADS))

    expected = reference_dnc.empty_memory(SLOTS, WIDTH, HEADS)
    expected[1] = np.linspace(0.5, 0, SLOTS)  # Between equal usages, rounding would pick the slot.
    state = memory.Memory(*(x.astype(np.float32) for x in expected))
    for vector in 2 * random((200, INTERFACE))[0]:
        state, expected = step(state, vector), reference_dnc.memory_step(expected, vector)
        for ours, theirs in zip(state, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("slots", [7, 24, 256])
def test_ranks_are_those_of_a_stable_sort(slots):
    usage = np.random.default_rng(0).integers(5, size=slots).astype(np.float32) / 4
    expected = np.argsort(np.argsort(usage, kind="stable"))
    np.testing.assert_array_equal(jax.jit(allocation.ranks)(usage), expected)


def allocate(usage):
    return allocation.allocation_weights(usage, lambda name, x: x)


def test_allocation_favours_the_least_used_slot(each_form):
    found = jax.jit(allocate)(jnp.array([0.5, 1.0, 0.2]))
    np.testing.assert_allclose(found, [0.5 * 0.2, 0, 0.8], atol=1e-7)


@pytest.mark.parametrize(
    "usage",
    [
        [0.5, 0.9, 0.2, 0.7],
        [0.3, 0.3, 1.0, 0.3],
        [0.5, 0.0, 0.2, 0.7],
        [0.5, 0.0, 0.0, 0.7],
        [0.0, 0.0, 0.0, 0.0],
        [0.5, 1e-30, 1e-12, 0.7],
        [0.5, 0.9, -1e-8, 0.7],
    ],
    ids=["distinct", "ties", "one unused", "two unused", "all unused", "tiny", "rounded below 0"],
)
def test_allocation_has_the_exact_derivatives_at_ties_and_zeros(usage, each_form):
    order = np.argsort(usage, kind="stable")

    def in_that_order(usage):
        return ((1 - usage[order]) * np.cumprod([1, *usage[order][:-1]]))[np.argsort(order)]

    # With the order fixed, the weights are linear in each usage, so a difference is exact.
    expected = [in_that_order(usage + step) - in_that_order(np.array(usage)) for step in np.eye(4)]
    found = jax.jit(jax.jacrev(allocate))(np.float32(usage))
    np.testing.assert_allclose(found.T, expected, atol=1e-6)


def plain_links(old, write, precedence, backward, forward):
    new = (1 - write[:, None] - write) * old + jnp.outer(write, precedence)
    new *= 1 - jnp.eye(len(write))
    return new, backward @ new + forward @ new.T


@pytest.mark.parametrize(
    ("fast", "plain", "shapes"),
    [
        (products.mix, lambda a, b: a @ b, [(2, 6), (6, 5)]),
        (products.match, lambda a, b: a @ b.T, [(2, 5), (6, 5)]),
        (products.outer, lambda a, b: a.T @ b, [(2, 6), (2, 5)]),
        (links.relink_and_follow, plain_links, [(6, 6), 6, 6, (2, 6), (2, 6)]),
    ],
    ids=["mix", "match", "outer", "links"],
)
def test_written_out_gradients_equal_autodiff(fast, plain, shapes, each_form):
    def value_and_gradients(function):
        @jax.jit
        def run(*arguments):
            value, pull = jax.vjp(function, *arguments)
            return value, pull(jax.tree.map(jnp.cos, value))

        return jax.tree.leaves(run(*random(*shapes)))

    for ours, theirs in zip(value_and_gradients(fast), value_and_gradients(plain), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
