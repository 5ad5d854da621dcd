"""The offline run's models have the sizes of the published ones."""

from dataclasses import asdict

import jax.numpy as jnp

from benchmarks.offline import words
from benchmarks.workload import PAPER
from capera_jax.config.config_files import DEFAULT_MODEL
from capera_jax.config.reading import read_settings
from capera_jax.config.settings import DEFAULT_SIGLIP, INSTRUCTION
from capera_jax.models.replies import Replies
from capera_jax.models.siglip import weights as siglip
from capera_jax.models.smolvlm import weights as smolvlm
from capera_jax.models.smolvlm.architecture import SmolVlmLanguage
from capera_jax.text.vocabulary import read_tokenizer
from capera_jax.weights.tensors import TOKENIZER, locate


def test_smolvlm_has_the_default_models_sizes_and_about_its_prompts_length():
    source = read_settings(DEFAULT_MODEL).encoder.weights
    assert PAPER.vision.clone(**smolvlm.configured_sizes(source)) == PAPER.vision
    language = SmolVlmLanguage()
    assert language.stated_sizes(source) == asdict(PAPER.language)
    tokenizers = words.smolvlm_tokenizer(49_280), read_tokenizer(locate(source, TOKENIZER))
    replies = (Replies(x, language, 2, 64, INSTRUCTION, language.opening) for x in tokenizers)
    ours, real = (len(one.prompt) for one in replies)
    assert 0.9 * real < ours <= real


def test_siglip_has_the_default_embedders_sizes():
    assert PAPER.siglip.clone(**siglip.configured_sizes(DEFAULT_SIGLIP)) == PAPER.siglip
    assert siglip.text_tower(DEFAULT_SIGLIP, jnp.float32) == PAPER.siglip_text
