import itertools

import jax
import numpy as np
import pytest

from capera_jax.data.packing import pack_captions
from capera_jax.models.clips import FrameFusion
from capera_jax.nn.dropout import dropout
from tests.support.tiny_models import (
    DECODERS,
    PIECES,
    alone,
    contexts,
    forward,
    scramble,
    tiny_model,
)

EVENTS = [[(0, 2, 3, 1), (0, 4, 1)], [(0, 5, 5, 2, 3, 1)], [(0, 3, 1), (0, 2, 1), (0, 4, 2, 1)]]


@pytest.fixture(scope="module", params=DECODERS)
def tiny(request):
    return tiny_model(request.param)


def by_token(model, variables, shape, key=None):
    packed = pack_captions(EVENTS, range(3), shape)
    logprobs = np.asarray(forward(model, variables, contexts(3), packed, key))
    real = packed.slots >= 0
    assert not logprobs[~real].any()
    return logprobs[real][np.argsort(packed.ids[real])]


def test_packed_captions_have_the_probabilities_they_have_alone(tiny):
    expected = [alone(*tiny, c, captions) for c, captions in zip(contexts(3), EVENTS, strict=True)]
    flat = np.concatenate([tokens for event in expected for tokens in event])
    np.testing.assert_allclose(by_token(*tiny, (1, 3, 24)), flat, atol=1e-5)


def test_dropout_does_not_depend_on_the_packing(tiny):
    key = jax.random.key(1)
    one_row = by_token(*tiny, (1, 3, 24), key)
    np.testing.assert_allclose(by_token(*tiny, (4, 1, 8), key), one_row, atol=1e-5)
    assert np.abs(one_row - by_token(*tiny, (1, 3, 24))).max() > 0.01


def test_next_word_probabilities_sum_to_one_over_the_real_vocabulary(tiny):
    logprobs = alone(*tiny, contexts(1)[0], [(0, 3, piece) for piece in range(PIECES)])
    assert sum(np.exp(tokens[-1]) for tokens in logprobs) == pytest.approx(1, abs=1e-5)
    assert len({float(tokens[0]) for tokens in logprobs}) == 1  # No word sees a later one.


def test_cached_decoding_equals_full_forward_pass(tiny):
    model, variables = tiny
    captions = np.array([(0, 2, 3, 4, 1), (0, 5, 5, 2, 1)])
    state = jax.jit(lambda x: model.apply(variables, x, 2, 4, method="start"))(contexts(1))
    step = jax.jit(lambda *args: model.apply(variables, *args, method="step"))
    stepped = []
    for position in range(4):
        logits, state = step(state, captions[None, :, position], position)
        stepped.append(jax.nn.log_softmax(logits[0])[[0, 1], captions[:, position + 1]])
    expected = alone(model, variables, contexts(1)[0], list(map(tuple, captions)))
    np.testing.assert_allclose(np.transpose(stepped), expected, atol=1e-5)


@pytest.mark.parametrize("decoder", ["lstm", "fed lstm"])
def test_lstm_follows_its_equations(decoder):
    model, variables = tiny_model(decoder)
    p, caption = variables["params"]["decoder"], (0, 4, 2, 1)

    def linear(name, x):
        return x @ p[name]["kernel"] + p[name]["bias"]

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    table = p["embedding"]["table"][:PIECES]
    cell = hidden = linear("bridge", contexts(1)[0].mean(0))
    fed = hidden @ p["context_input"]["kernel"] if decoder == "fed lstm" else 0
    expected = []
    for word, target in itertools.pairwise(caption):
        gates = linear("input", table[word] * 8**0.5) + hidden @ p["recurrent"] + fed
        f, i, o, g = np.split(gates, 4)
        cell = sigmoid(f + 1) * cell + sigmoid(i) * np.tanh(g)
        hidden = sigmoid(o) * np.tanh(cell)
        logits = table @ linear("output", hidden)
        expected.append(logits[target] - np.log(np.exp(logits).sum()))
    np.testing.assert_allclose(
        alone(model, variables, contexts(1)[0], [caption])[0], expected, atol=1e-5
    )


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = np.asarray(dropout(np.ones((200, 101)), 0.3, jax.random.key(0), np.arange(200)))
    assert (dropped == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert len({row.tobytes() for row in dropped}) == 200


@pytest.mark.parametrize("temporal", [False, True])
def test_frame_fusion_follows_equations_1_to_6(temporal):
    from flax.linen import unbox
    from scipy.special import erf, softmax

    fusion, frames = FrameFusion(8, temporal, heads=2, hidden=5), contexts(1)
    variables = scramble(unbox(jax.jit(fusion.init)(jax.random.key(0), frames)), 0.4)
    p = variables["params"]

    def gelu(x):
        return x * (1 + erf(x / 2**0.5)) / 2

    def linear(layer, x):
        return x @ layer["kernel"].reshape(x.shape[-1], -1) + layer["bias"].ravel()

    def norm(layer, x):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * layer["scale"] + layer["bias"]

    z = gelu(linear(p["project"], frames[0]))
    if temporal:
        b = p["block"]
        z = np.concatenate([p["token"][0], linear(p["embed"], z)]) + p["position"]
        qkv = linear(b["attention"]["qkv"], norm(b["attention_norm"], z)).reshape(4, 3, 2, 4)
        heads = [softmax(q @ k.T / 2, axis=1) @ v for q, k, v in qkv.transpose(2, 1, 0, 3)]
        z = z + linear(b["attention"]["out"], np.concatenate(heads, axis=1))
        z = z + linear(b["mlp"]["down"], gelu(linear(b["mlp"]["up"], norm(b["mlp_norm"], z))))
    assert len(z) == 3 + temporal
    np.testing.assert_allclose(jax.jit(fusion.apply)(variables, frames)[0], z, atol=1e-4)
