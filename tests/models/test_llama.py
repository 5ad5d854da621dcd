"""The Llama against its equations in NumPy, and its cache and packing against a plain pass."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

from capera_jax.data.packing import pack_captions
from capera_jax.decoding.search import Search, beam_search, first_logprobs, sample
from capera_jax.models.llama.decoders import ChatDecoder, VisionDecoder
from capera_jax.models.llama.model import Llama
from capera_jax.models.llama.weights import import_llama, read_sizes
from capera_jax.nn.precision import PackedBfloat16
from capera_jax.weights.tensors import Tensors
from tests.support.accelerators import fusing_without_cudnn
from tests.support.smolvlm_files import TEXT, llama_shapes, random_tensors, write_llama
from tests.support.tiny_models import forward, scramble

SIZES, TENSORS = read_sizes(TEXT, "tiny"), random_tensors(llama_shapes(""))
START, END, IMAGE = 1, 2, 3
PROMPT = (9, IMAGE, IMAGE, 8, IMAGE, 7)
CONTEXTS = np.random.default_rng(0).standard_normal((3, 3, 32), np.float32)
EVENTS = [[[START, 5, 6, END], [START, 7, END]], [[START, 4, 4, 4, END]], [[START, 9, END]]]


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    tensors = Tensors.open(str(write_llama(tmp_path_factory.mktemp("a"))))
    prompt = {"head": np.array(PROMPT[:1]), "rest": np.array(PROMPT[1:])}
    return {"frozen": {"llama": import_llama(tensors, SIZES)}, "prompt": prompt}


def plain_logprobs(x):
    """Returns the log-probability of every next token, given one sequence of embeddings."""
    count = len(x)
    turn = np.exp(1j * np.arange(count)[:, None] * 100.0 ** -(np.arange(4) / 4))

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * TENSORS[f"{name}.weight"]

    def linear(x, name):
        return x @ TENSORS[f"{name}.weight"].T

    for layer in ("layers.0", "layers.1"):
        normed = norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            linear(normed, f"{layer}.self_attn.{name}_proj").reshape(count, -1, 8) for name in "qkv"
        )
        heads = []
        for head in range(4):
            a, b = ((y[:, :4] + 1j * y[:, 4:]) * turn for y in (q[:, head], k[:, head // 2]))
            logits = np.where(np.tri(count), (a @ b.conj().T).real / 8**0.5, -np.inf)
            heads.append(softmax(logits, axis=-1) @ v[:, head // 2])
        x = x + linear(np.hstack(heads), f"{layer}.self_attn.o_proj")
        normed = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (linear(normed, f"{layer}.mlp.{name}_proj") for name in ("gate", "up"))
        x = x + linear(gate * expit(gate) * up, f"{layer}.mlp.down_proj")
    return log_softmax(linear(norm(x, "norm"), "lm_head"), axis=-1)


def expected(prompt, caption, context=None):
    x = TENSORS["embed_tokens.weight"][[*prompt, *caption[:-1]]]
    if context is not None:
        x[np.flatnonzero(np.array(prompt) == IMAGE)] = context
    return plain_logprobs(x)[len(prompt) :][np.arange(len(caption) - 1), caption[1:]]


def decoder(**fields):
    return VisionDecoder(Llama(SIZES, **fields), IMAGE, (1, 5))


def as_parameters(variables):
    widen, is_packed = partial(np.array, dtype=np.float32), lambda x: isinstance(x, PackedBfloat16)
    params = jax.tree.map(widen, variables["frozen"], is_leaf=is_packed)
    return {"params": params, "prompt": variables["prompt"]}


def assert_packed_as_alone(model, variables, shape, tolerance=1e-4):
    packed = pack_captions(EVENTS, [0, 1, 2], shape)
    found, real = np.asarray(forward(model, variables, CONTEXTS, packed)), packed.slots >= 0
    wanted = [expected(PROMPT, c, CONTEXTS[i]) for i, event in enumerate(EVENTS) for c in event]
    in_order = found[real][np.argsort(packed.ids[real])]
    np.testing.assert_allclose(in_order, np.concatenate(wanted), atol=tolerance)


@pytest.mark.parametrize("shape", [(3, 1, 8), (1, 3, 16), (2, 2, 9)], ids=str)
def test_packed_captions_have_the_probabilities_of_the_equations(variables, shape):
    assert_packed_as_alone(decoder(), variables, shape)


@pytest.mark.parametrize("head", [[9, -1, -1], []], ids=["padded head", "no head"])
def test_padding_in_a_prompt_changes_nothing(variables, head):
    rest = [*([] if head else [9]), *PROMPT[1:], -1, -1]
    padded = variables | {"prompt": {"head": np.array(head, int), "rest": np.array(rest)}}
    assert_packed_as_alone(decoder(), padded, (2, 2, 9))
    search = Search(START, END, max_length=3, banned=(END,))
    found = jax.jit(partial(beam_search, decoder(), search))(padded, CONTEXTS)
    for context, [caption], [mean] in zip(CONTEXTS, found.tokens, found.logprob, strict=True):
        assert mean == pytest.approx(expected(PROMPT, [START, *caption], context).mean(), abs=1e-4)


def test_each_event_continues_its_own_prompt_from_its_own_token(variables):
    prompts = [PROMPT, (9, 5, 6, IMAGE, IMAGE, IMAGE), (9, IMAGE, 4, 4, IMAGE, IMAGE, 5, 6)]
    rest = np.array([[*prompt[1:], *[-1] * (8 - len(prompt))] for prompt in prompts])
    own, starts = variables | {"prompt": {"head": np.array([9]), "rest": rest}}, [[1], [7], [8]]
    search = Search(np.array(starts), END, max_length=3, banned=(END,))
    found = jax.jit(partial(beam_search, decoder()))(search, own, CONTEXTS)
    first = jax.jit(partial(first_logprobs, decoder()))(search.start, own, CONTEXTS, np.array([6]))
    for row, (prompt, start, context) in enumerate(zip(prompts, starts, CONTEXTS, strict=True)):
        wanted = expected(prompt, [*start, *found.tokens[row, 0]], context).mean()
        assert found.logprob[row, 0] == pytest.approx(wanted, abs=1e-4)
        assert first[row] == pytest.approx(expected(prompt, [*start, 6], context), abs=1e-4)


def test_a_search_never_takes_an_avoided_token(variables):
    find = jax.jit(partial(beam_search, decoder()))
    free = find(Search(START, END, max_length=3, avoided=(-1,)), variables, CONTEXTS)
    favourite = int(free.tokens[0, 0, 0])
    found = find(Search(START, END, max_length=3, avoided=(favourite,)), variables, CONTEXTS)
    assert (found.tokens != favourite).all()


def test_a_search_casts_trained_matrices_before_its_loop_and_finds_the_same(variables):
    search = Search(START, END, max_length=4, banned=(END,))
    find = partial(beam_search, decoder(frozen=False, dtype=jnp.bfloat16), search)
    traced = jax.jit(find).trace(as_parameters(variables), CONTEXTS)
    [loop] = (equation for equation in traced.jaxpr.eqns if equation.primitive.name == "while")
    assert [x.aval.dtype for x in loop.invars if x.aval.shape == (2, 48, 32)] == [jnp.uint16] * 2
    frozen = jax.jit(partial(beam_search, decoder(dtype=jnp.bfloat16), search))(variables, CONTEXTS)
    found = traced.lower().compile()(as_parameters(variables), CONTEXTS)
    np.testing.assert_array_equal(found.tokens, frozen.tokens)


def test_bfloat16_stays_near_the_equations(variables):
    assert_packed_as_alone(decoder(dtype=jnp.bfloat16, remat=True), variables, (3, 1, 8), 0.15)


def test_the_fused_kernel_gets_each_query_its_own_groups_keys(variables):
    with fusing_without_cudnn():
        assert_packed_as_alone(decoder(remat=True), variables, (3, 1, 10))


def test_an_adapter_begins_as_nothing_and_then_adds_its_product(variables):
    model, packed = decoder(rank=2), pack_captions(EVENTS, [0, 1, 2], (3, 1, 8))
    adapters = nn.unbox(jax.jit(model.init)(jax.random.key(0), CONTEXTS, packed))["params"]
    assert_packed_as_alone(model, variables | {"params": adapters}, (3, 1, 8))

    adapters = scramble(adapters, 0.1)
    merged = as_parameters(variables)["params"]
    layers, halves = merged["llama"]["layers"], adapters["llama"]["layers"]
    for name in (name.removesuffix("_kernel") for name in layers if name.endswith("_kernel")):
        layers[f"{name}_kernel"] += 2 * halves[f"{name}_lora_B"] @ halves[f"{name}_lora_A"]
    np.testing.assert_allclose(
        forward(model, variables | {"params": adapters}, CONTEXTS, packed),
        forward(decoder(frozen=False), variables | {"params": merged}, CONTEXTS, packed),
        atol=1e-4,
    )


def test_beams_in_one_cache_have_the_probabilities_of_the_equations(variables):
    search = Search(START, END, beam_size=3, keep=3, max_length=5, banned=(END,))
    found = jax.jit(partial(beam_search, decoder(), search))(variables, CONTEXTS)
    for context, captions, means in zip(
        CONTEXTS, found.tokens.tolist(), found.logprob, strict=True
    ):
        assert len({*map(tuple, captions)}) == 3
        wanted = [expected(PROMPT, [START, *caption], context).mean() for caption in captions]
        np.testing.assert_allclose(means, wanted, atol=1e-4)


@pytest.mark.parametrize(("events", "beams"), [(1, 1), (1, 3), (3, 1), (3, 2)])
def test_the_cache_in_bfloat16_stays_near_the_equations(variables, events, beams):
    """A CPU lacks some forms of this product, and says so only when it runs one."""
    search = Search(START, END, beam_size=beams, max_length=4, banned=(END,))
    find = jax.jit(partial(beam_search, decoder(dtype=jnp.bfloat16), search))
    found = find(variables, CONTEXTS[:events])
    wanted = expected(PROMPT, [START, *found.tokens[0, 0].tolist()], CONTEXTS[0]).mean()
    assert found.logprob[0, 0] == pytest.approx(wanted, abs=0.1)


def test_padded_prompts_behind_a_shared_part_are_continued_as_if_alone(variables):
    prompts = np.array([[5, 6, -1, 7, 8, 9], [5, 6, -1, 4, -1, -1], [5, 6, -1, -1, -1, -1]])
    search = Search(START, END, max_length=4, samples=2, banned=(END,))
    found = jax.jit(partial(sample, ChatDecoder(Llama(SIZES), 3), search))(variables, prompts)
    for prompt, replies, means in zip(prompts, found.tokens.tolist(), found.logprob, strict=True):
        wanted = [expected(prompt[prompt >= 0], [START, *reply]).mean() for reply in replies]
        np.testing.assert_allclose(means, wanted, atol=1e-4)


@pytest.mark.parametrize("find", [beam_search, sample])
def test_a_stop_token_ends_a_caption_and_stays_in_it(variables, find):
    def said(stops):
        search = Search(START, END, max_length=6, samples=1, stops=stops)
        found = jax.jit(partial(find, decoder(), search))(variables, CONTEXTS[:1])
        return found.tokens[0, 0].tolist()

    free = said(())
    place = next(place for place, token in enumerate(free) if token != free[0])
    assert END not in free[: place + 2]
    assert said((free[place],)) == free[: place + 1] + [END] * (5 - place)
    assert said((free[0],))[0] != free[0]  # A caption is never a stop alone.
