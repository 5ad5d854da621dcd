import functools

import jax
import numpy as np
import optax
import pytest

from capera_jax.annotations.records import Event
from capera_jax.data.batches import Batching, training_batches
from capera_jax.data.layouts import Clips, Item
from capera_jax.decoding.search import Search, beam_search
from capera_jax.nn.variables import TrainState
from capera_jax.training.step import Recipe, make_step
from tests.support.tiny_models import DECODERS, alone, contexts, tiny_model

TOKENS = {str(i): [0, *[2 + i % 4] * (i + 1), 1] for i in range(6)}


def batch(microbatches):
    items = [Item(i, (Event(0, 1, (str(i),)),)) for i in range(6)]
    layout = Clips(items, lambda item: contexts(6)[item.index])
    return training_batches(
        layout, TOKENS, Batching(0, size=6, row_length=12, microbatches=microbatches)
    )[0]


def take_step(model, variables, microbatches):
    sgd = optax.sgd(1.0)  # Adam would hide a wrong scale.
    state = TrainState(np.int32(0), variables, sgd.init(variables["params"]))
    state, measured = make_step(model, sgd, seed=0)(state, batch(microbatches))
    return jax.device_get((state.variables, measured))


@functools.cache
def whole_step(name):
    return take_step(*tiny_model(name), 1)


@pytest.mark.parametrize("name", DECODERS)
def test_two_half_batches_give_the_update_of_one_whole_batch(name):
    whole, halves = whole_step(name), take_step(*tiny_model(name), 2)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), whole, halves)
    assert whole[1]["gradient_norm"] > 0.1


def test_the_loss_is_the_mean_over_tokens():
    model, variables = tiny_model("lstm")
    model = model.copy(decoder=model.decoder.copy(dropout=0))
    logprobs = [alone(model, variables, contexts(6)[i], [TOKENS[str(i)]])[0] for i in range(6)]
    loss = take_step(model, variables, 1)[1]["loss"]
    assert loss == pytest.approx(-np.concatenate(logprobs).mean(), rel=1e-5)


def test_the_backbone_has_its_own_learning_rate_and_only_matrices_decay():
    params = {"encoder": {"backbone": {"bias": 1.0}}, "decoder": {"bias": 1.0, "gates_kernel": 1.0}}
    optimizer = Recipe(9, 0.1, backbone_learning_rate=0.002, weight_decay=0.5).optimizer()
    updates, _ = optimizer.update(params, optimizer.init(params), params)
    # Adam's first step is the learning rate times the gradient's sign.
    assert jax.tree.leaves(updates) == pytest.approx([-0.1, -0.15, -0.002], rel=1e-4)


def test_the_schedule_warms_up_and_decays():
    schedule = Recipe(100, 2.0, warmup_steps=10, cosine=True).schedule
    assert [float(schedule(step)) for step in (0, 50, 100)] == pytest.approx([0.2, 1, 0], abs=1e-6)


@pytest.mark.parametrize("name", DECODERS)
def test_bfloat16_computes_nearly_the_same_and_keeps_float32_parameters(name):
    model, variables = tiny_model(name)
    half = model.copy(decoder=model.decoder.copy(dtype=jax.numpy.bfloat16))
    updated, measured = take_step(half, variables, 1)
    exact = float(whole_step(name)[1]["loss"])
    assert measured["loss"] == pytest.approx(exact, rel=0.03)
    assert measured["loss"] != exact
    assert {array.dtype.name for array in jax.tree.leaves(updated)} == {"float32"}
    search = functools.partial(beam_search, half, Search(0, 1, beam_size=2, max_length=4))
    found = jax.jit(search)(variables, contexts(2))
    assert np.isfinite(found.logprob).all()
