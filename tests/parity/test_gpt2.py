"""The decoder and the tokenizers against `transformers`, with the real GPT-2 and BERT files."""

import jax
import numpy as np
import pytest
import torch
import transformers
from flax.traverse_util import unflatten_dict

import capera_jax
from capera_jax import families
from capera_jax.annotations.readers import read_annotations
from capera_jax.config.reading import read_settings
from capera_jax.data.packing import pack_captions
from capera_jax.decoding.search import beam_search
from capera_jax.errors import InputError
from capera_jax.inference.model import make_search

GPT2 = "openai-community/gpt2"
CAPTIONS = ["A police car chases a white car.", "smoke rises over the forest"]
PREFIX = np.random.default_rng(0).standard_normal((2, 9, 768), np.float32) / 4


def ours(layers, **decoder):
    config = capera_jax.get_config("timesformer_gpt2")
    config.decoder.update(layers=layers, **decoder)
    config.decode.max_length = 8
    family = families.choose(read_settings(config))
    vocabulary = family.vocabulary_spec().make(CAPTIONS)
    model = family.model(vocabulary)
    variables = unflatten_dict(family.pretrained(model, vocabulary), sep="/")
    return config, vocabulary, model, variables


def peer_logits(peer, prefix, tokens):
    inputs = torch.cat([torch.from_numpy(prefix), peer.transformer.wte(torch.tensor(tokens))])
    return peer(inputs_embeds=inputs[None]).logits[0, len(prefix) :]


@pytest.mark.parametrize(("layers", "trim"), [(4, False), (2, False), (3, True)])
@torch.no_grad()
def test_decoder_started_from_gpt2_matches_transformers(layers, trim):
    _, vocabulary, model, variables = ours(layers, trim_vocabulary=trim)
    tokens = vocabulary.encode(CAPTIONS)
    packed = pack_captions([[ids] for ids in tokens.values()], [0, 1], (1, 2, 24))
    logprobs = np.asarray(jax.jit(model.apply)(variables, PREFIX, packed))[packed.slots >= 0]

    peer = transformers.GPT2LMHeadModel.from_pretrained(GPT2, n_layer=layers).double().eval()
    expected, pieces = [], np.array(vocabulary.pieces)
    for prefix, ids in zip(PREFIX.astype(np.float64), tokens.values(), strict=True):
        logits = peer_logits(peer, prefix, pieces[ids[:-1]])[:, pieces]
        expected += logits.log_softmax(-1)[range(len(logits)), ids[1:]].tolist()
    print(f"Largest difference: {np.abs(logprobs - expected).max():.1e}")
    np.testing.assert_allclose(logprobs, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("beams", [1, 4])
@torch.no_grad()
def test_search_says_what_generate_says(beams):
    config, vocabulary, model, variables = ours(4)
    config.decode.beam_size = beams
    search = make_search(read_settings(config).decode, vocabulary)
    found = jax.jit(lambda *args: beam_search(model, search, *args))(variables, PREFIX)

    peer = transformers.GPT2LMHeadModel.from_pretrained(GPT2, n_layer=4).eval()
    start = peer.transformer.wte(torch.full((2, 1), vocabulary.start))
    inputs = torch.cat([torch.from_numpy(PREFIX), start], dim=1)
    expected = peer.generate(
        inputs_embeds=inputs,
        num_beams=beams,
        max_new_tokens=8,
        length_penalty=0.0,
        min_new_tokens=1,
    )
    assert found.tokens[:, 0][:, : expected.shape[1]].tolist() == expected.tolist()


def test_gpt2_weights_refuse_another_tokenizer():
    with pytest.raises(InputError, match="30,522"):
        ours(2, tokenizer="google-bert/bert-base-uncased")


@pytest.mark.parametrize("name", ["timesformer", "timesformer_gpt2"])
def test_capera_captions_get_the_tokens_that_transformers_gives(name, real_data):
    config = capera_jax.get_config(name)
    videos = read_annotations(real_data / "capera" / "CapERA_DATASET_train.json")
    vocabulary = families.choose(read_settings(config)).vocabulary_spec().make([])
    tokens = vocabulary.encode(text for v in videos.values() for text in v.events[0].captions)
    peer = transformers.AutoTokenizer.from_pretrained(config.decoder.tokenizer)
    expected = peer([" ".join(text.split()) for text in tokens], add_special_tokens=False).input_ids
    assert [ids[1:-1] for ids in tokens.values()] == expected
