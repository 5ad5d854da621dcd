import itertools
import json
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capera_jax.decoding.consensus import Consensus
from capera_jax.decoding.search import Search, beam_search, sample, top_words
from capera_jax.models.decoder import SearchState
from capera_jax.storage.cache import Cache
from capera_jax.text.cider import Sentence
from tests.support.tiny_models import DECODERS, END, START, alone, contexts, tiny_model

WORDS = (2, 3, 4)  # Piece 5 is banned, and so is the start.


def run(model, variables, inputs, **settings):
    search = Search(START, END, banned=(START, 5), **settings)
    found = jax.jit(partial(beam_search, model, search))(variables, inputs)
    return jax.tree.map(lambda kept: np.asarray(kept)[:, 0], found)


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("penalty", [0.0, 1.5])
def test_a_wide_beam_finds_what_trying_every_caption_finds(name, penalty):
    model, variables = tiny_model(name)
    ended = [(*words, END) for n in (1, 2, 3) for words in itertools.product(WORDS, repeat=n)]
    every = ended + list(itertools.product(WORDS, repeat=4))
    found = run(model, variables, contexts(4), beam_size=40, max_length=4, length_penalty=penalty)
    for event, context in enumerate(contexts(4)):
        logprobs = alone(model, variables, context, [(START, *caption) for caption in every])
        best = np.argmax([tokens.sum() / len(tokens) ** penalty for tokens in logprobs])
        assert tuple(found.tokens[event]) == (*every[best], END, END)[:4]
        assert found.logprob[event] == pytest.approx(logprobs[best].mean(), abs=1e-5)


def test_the_best_beams_are_the_best_of_all_captions_in_order():
    model, variables = tiny_model("lstm")
    every = [(word, END) for word in WORDS] + list(itertools.product(WORDS, WORDS, (*WORDS, END)))
    search = Search(START, END, beam_size=40, max_length=3, banned=(START, 5), keep=6)
    found = jax.jit(partial(beam_search, model, search))(variables, contexts(2))
    for tokens, context in zip(found.tokens.tolist(), contexts(2), strict=True):
        logprobs = alone(model, variables, context, [(START, *caption) for caption in every])
        order = np.argsort([-caption.sum() for caption in logprobs])
        assert tokens == [[*every[place], END][:3] for place in order[:6]]


@pytest.mark.parametrize("name", DECODERS)
def test_one_beam_takes_the_most_probable_word_each_time(name):
    model, variables = tiny_model(name)
    found = run(model, variables, contexts(3), beam_size=1, max_length=5)
    for tokens, context in zip(found.tokens, contexts(3), strict=True):
        caption = [START]
        while len(caption) <= 5 and caption[-1] != END:
            choices = (*WORDS, END if len(caption) > 1 else WORDS[0])
            logprobs = alone(model, variables, context, [(*caption, word) for word in choices])
            caption.append(choices[np.argmax([tokens[-1] for tokens in logprobs])])
        assert tokens.tolist() == (caption[1:] + [END] * 5)[:5]


def test_the_loop_stops_once_no_beam_can_win():
    positions = []

    class SaysTwoWords(nn.Module):
        def start(self, contexts, beams, length):
            return SearchState((), ())

        def step(self, state, tokens, position):
            jax.debug.callback(lambda position: positions.append(int(position)), position)
            logits = 9 * jax.nn.one_hot(jnp.where(position < 2, 3, END), 6)
            return jnp.broadcast_to(logits, (*tokens.shape, 6)), state

    found = run(SaysTwoWords(), {}, contexts(2), beam_size=3, max_length=30)
    jax.effects_barrier()
    assert found.tokens[0, :4].tolist() == [3, 3, END, END]
    assert sorted(positions) == [0, 1, 2]


@pytest.mark.parametrize("name", DECODERS)
def test_samples_follow_the_models_distribution_in_any_batch(name):
    model, variables = tiny_model(name)
    search = Search(START, END, max_length=3, banned=(START, 5), samples=600, temperature=2.0)
    draw = jax.jit(partial(sample, model, search))
    tokens, logprobs, _ = jax.device_get(draw(variables, contexts(2)))
    first = np.ravel(alone(model, variables, contexts(2)[1], [(START, word) for word in WORDS]))
    shares = [(tokens[1, :, 0] == word).mean() for word in WORDS]
    np.testing.assert_allclose(shares, jax.nn.softmax(first / 2), atol=0.06)
    captions = [(START, *ids[: [*ids, END].index(END) + 1]) for ids in tokens[1, :20].tolist()]
    expected = [row.mean() for row in alone(model, variables, contexts(2)[1], captions)]
    np.testing.assert_allclose(logprobs[1, :20], expected, atol=1e-5)
    np.testing.assert_array_equal(draw(variables, contexts(2)[::-1])[0][0], tokens[1])


def test_consensus_chooses_the_best_mean_cider_against_the_other_samples(tmp_path):
    training = [["a red car"], ["a car drives on a road"], ["a man walks"], ["a red boat"]]
    (tmp_path / "captions.json").write_text(json.dumps(training))
    consensus = Consensus(tmp_path / "captions.json", Cache(tmp_path))
    samples = ["a man", "a red car on a red road", "a red car drives", "car drives on", "", "a"]
    sentences = list(map(Sentence, samples))
    expected = [[consensus.cider.score(a, [b]) for b in sentences] for a in sentences]
    np.testing.assert_allclose(consensus.cider.agreement(sentences), expected, atol=1e-9)
    assert samples[consensus.rank(samples)[0]] == "a red car drives"


@pytest.mark.parametrize("count", [1, 4, 9])
def test_the_top_words_are_those_of_a_sort(count):
    logits = np.random.default_rng(0).standard_normal((3, 5, 768), np.float32)
    logits[0, :, 130:140] += 5  # All in one block.
    top, words = jax.jit(top_words, static_argnums=1)(logits, count)
    np.testing.assert_array_equal(words, np.argsort(-logits)[..., :count])
    np.testing.assert_array_equal(top, -np.sort(-logits)[..., :count])
