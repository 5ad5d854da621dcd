"""SigLIP's towers, tokenizer and preprocessing against `transformers`, with the real weights."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from capera_jax import families
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import read_settings
from capera_jax.families.resolving import with_weights
from capera_jax.inference.reference_phrases import REFERENCE_PHRASES
from capera_jax.media.sampling import Sampling
from capera_jax.media.video import Video
from capera_jax.models.backbones import BackboneSpec
from capera_jax.models.siglip import weights as siglip
from capera_jax.models.siglip.model import Siglip
from capera_jax.storage.cache import Cache
from tests.parity.backbone_peers import assert_close, our_features, pixels, random_clips, randomise

HUB, SECOND = "google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"
HALF = [0.5] * 3
TEXTS = [
    "Two boats sail past a harbour.",
    "  A CAR/van <turns> left,\tthen stops!! ",
    "Un café à 3,5 km; 火災",
    "A very long caption. " * 30,
]


@pytest.fixture(scope="module")
def peer():
    return transformers.SiglipModel.from_pretrained(HUB).eval().requires_grad_(False)


def our_embeddings(source, tokens):
    tower = siglip.text_tower(source, jnp.float32)
    return np.asarray(jax.jit(tower.apply)(siglip.text_variables(source, tower), tokens))[:, 0]


def test_a_photo_has_the_embedding_that_the_processor_and_image_tower_give(peer, tmp_path):
    patches = Image.fromarray(random_clips(1, 1, 12)[0, 0])
    patches.resize((400, 300), Image.Resampling.HAMMING).save(path := tmp_path / "photo.png")
    with Video(path) as photo:
        clips = Sampling(1, Siglip.image_size, Siglip.resample).clip(photo, 0, 0)[None]
    processor = transformers.SiglipImageProcessorPil.from_pretrained(HUB)
    theirs = processor(Image.open(path), return_tensors="pt").pixel_values
    np.testing.assert_allclose(pixels(clips, HALF, HALF)[0], theirs, atol=1e-6)
    spec = BackboneSpec("siglip", HUB, 1, siglip.configured_sizes(HUB))
    assert_close(our_features(spec, clips)[0], peer.vision_model(theirs).pooler_output)


def test_excerpts_of_the_tokenizer_give_the_tokens_of_the_whole(tmp_path):
    whole, quick = (
        siglip.TextTokenizer(SECOND, 64),
        siglip.TextTokenizer(SECOND, 64, Cache(tmp_path)),
    )
    for text in [*TEXTS, *REFERENCE_PHRASES, "", " two  spaces\n", "<eos>山火事 \U00013000"]:
        np.testing.assert_array_equal(quick([text]), whole([text]))


def test_the_text_tower_matches(peer):
    tokens = siglip.TextTokenizer(HUB, 64)(TEXTS)
    assert_close(our_embeddings(HUB, tokens), peer.text_model(torch.tensor(tokens)).pooler_output)


def assert_same_tokens(texts):
    tokenizer = transformers.SiglipTokenizer.from_pretrained(HUB)
    theirs = tokenizer(texts, padding="max_length", truncation=True, max_length=64).input_ids
    np.testing.assert_array_equal(siglip.TextTokenizer(HUB, 64)(texts), theirs)


def test_awkward_texts_get_the_same_tokens():
    assert_same_tokens(TEXTS)


def test_all_capera_training_captions_get_the_same_tokens(real_data):
    clips = json.loads((real_data / "capera" / "CapERA_DATASET_train.json").read_text())
    assert_same_tokens(
        [text for c in clips["ERA_caption"] for text in c["annotation"]["English_caption"]]
    )


def test_siglip_2_has_its_own_resizing_and_tokens(tmp_path):
    peer = transformers.SiglipModel.from_pretrained(SECOND).eval().requires_grad_(False)
    patches = Image.fromarray(random_clips(1, 1, 100)[0, 0])
    patches.resize((400, 300), Image.Resampling.HAMMING).save(path := tmp_path / "photo.png")
    unresolved = families.choose(read_settings("ucm", {"encoder.weights": SECOND}))
    inputs = with_weights(unresolved, Provenance()).components.inputs
    with Video(path) as photo:
        [ours] = inputs.encode_clips([inputs.sampling.clip(photo, 0, 0)], (1,))
    processor = transformers.SiglipImageProcessorPil.from_pretrained(SECOND)
    theirs = processor(Image.open(path), return_tensors="pt").pixel_values
    assert_close(ours, peer.vision_model(theirs).pooler_output)

    tokenizer = transformers.Siglip2Tokenizer.from_pretrained(SECOND)
    tokens = tokenizer(TEXTS, padding="max_length", truncation=True, max_length=64).input_ids
    np.testing.assert_array_equal(siglip.TextTokenizer(SECOND, 64)(TEXTS), tokens)
    theirs = peer.text_model(torch.tensor(tokens)).pooler_output
    assert_close(our_embeddings(SECOND, np.array(tokens)), theirs)


def test_another_size_is_read_from_its_config(tmp_path):
    sizes = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2}
    sizes["num_attention_heads"] = 3
    config = transformers.SiglipConfig(
        vision_config=sizes | {"image_size": 60, "patch_size": 14},
        text_config=sizes | {"vocab_size": 50, "max_position_embeddings": 9},
    )
    small = randomise(transformers.SiglipModel(config))
    small.save_pretrained(tmp_path)
    source, clips = str(tmp_path), random_clips(1, 3, 60)
    assert_close(
        our_features(BackboneSpec("siglip", source, 3, siglip.configured_sizes(source)), clips)[0],
        small.vision_model(pixels(clips, HALF, HALF)[0]).pooler_output,
    )
    tokens = np.random.default_rng(0).integers(0, 50, (2, 9))
    assert_close(
        our_embeddings(source, tokens), small.text_model(torch.tensor(tokens)).pooler_output
    )
