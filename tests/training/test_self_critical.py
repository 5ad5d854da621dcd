"""The reward against the CIDEr-D that scores are made with, and learning from it."""

from collections import Counter
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest

from capera_jax.data.packing import pack_captions
from capera_jax.decoding.search import Search, beam_search
from capera_jax.models.caption_model import Batch
from capera_jax.nn.variables import TrainState
from capera_jax.text.cider import Cider
from capera_jax.training.self_critical import Reward, SelfCritical
from capera_jax.training.step import make_step
from tests.support.tiny_models import DECODERS, END, START, contexts, tiny_model


def sentence(ids):
    words = [str(id) for id in ids]
    ngrams = [
        Counter(" ".join(words[i : i + n]) for i in range(len(words) - n + 1)) for n in (1, 2, 3, 4)
    ]
    return SimpleNamespace(ngrams=ngrams, length=len(words))


def rewards(reward, said, references):
    row = jax.tree.map(
        lambda x: x[0], pack_captions(references, range(len(said)), (1, len(said), 128))
    )
    padded = np.array([[ids + [END] * (16 - len(ids)) for ids in event] for event in said])
    lengths = np.array([[len(ids) for ids in event] for event in said])
    found = jax.jit(reward.__call__)(padded[row.contexts], lengths[row.contexts], row)
    return np.asarray(found)[np.argsort(row.contexts)]


def test_the_reward_is_cider_d_with_the_frequencies_of_train():
    rng = np.random.default_rng(0)

    def caption():
        return [START, *rng.integers(2, 7, rng.integers(1, 12)).tolist(), END]

    train = [[caption() for _ in range(rng.integers(1, 4))] for _ in range(30)]
    said = [[caption()[1:], caption()[1:], event[0][1:]] for event in train[:3]]
    cider = Cider.of([[sentence(ids[1:]) for ids in event] for event in train])
    expected = [
        [cider.score(sentence(ids), [sentence(truth[1:]) for truth in event]) for ids in samples]
        for samples, event in zip(said, train, strict=False)
    ]
    assert np.max(expected) > 3
    np.testing.assert_allclose(rewards(Reward.of(train), said, train[:3]), expected, atol=1e-4)


def test_a_caption_that_breaks_off_loses_to_one_that_ends():
    truth = [START, 2, 3, 4, 5, 6, 7, END]
    train = [[truth], [[START, 8, END]], [[START, 9, END]]]
    # Each has the same number of the true words in a row; only the second has the true ending.
    ((broken, ended),) = rewards(Reward.of(train), [[[3, 4, 5, END], [5, 6, 7, END]]], [[truth]])
    assert ended > 1.5 * broken


@pytest.mark.parametrize("name", DECODERS)
def test_the_reward_alone_teaches_each_event_its_caption(name):
    model, variables = tiny_model(name)
    variables = jax.tree.map(lambda x: x / 3, variables)
    events = [[[START, 2, END]], [[START, 4, END]]]
    search = Search(START, END, max_length=4, banned=(START,), samples=64)
    batch = Batch(contexts(2), pack_captions(events, [0, 1], (1, 2, 8)))
    optimizer = optax.adam(3e-3)
    step = make_step(model, optimizer, 0, objective=SelfCritical(Reward.of(events), search))
    state, history = TrainState(np.int32(0), variables, optimizer.init(variables["params"])), []
    for _ in range(150):
        state, measured = step(state, jax.tree.map(lambda x: x[None], batch))
        history.append(float(measured["reward"]))
    assert history[-1] > 3 * history[0]
    found = jax.jit(beam_search, static_argnums=(0, 1))(model, search, state.variables, contexts(2))
    assert found.tokens[:, 0, :2].tolist() == [[2, END], [4, END]]
