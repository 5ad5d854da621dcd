"""The part of a tokenizer that one text needs gives the tokens of the whole."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from capera_jax.inference.reference_phrases import REFERENCE_PHRASES
from capera_jax.storage.cache import Cache
from capera_jax.text.excerpts import TokenizerExcerpts


def trained(pre_tokenizer):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Replace(" ", "▁"), pre_tokenizer
    special = ["<unk>", "<eos>", *(f"<0x{byte:02X}>" for byte in range(200))]
    trainer = trainers.BpeTrainer(vocab_size=700, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator(REFERENCE_PHRASES, trainer)
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", None, [("<eos>", 1)])
    stored = json.loads(tokenizer.to_str())
    stored["added_tokens"] = stored["added_tokens"][:2]  # The bytes are ordinary pieces.
    return Tokenizer.from_str(json.dumps(stored))


@pytest.fixture(scope="module", params=["as SigLIP 2", "on bytes"])
def tokenizers(request, tmp_path_factory):
    folder, is_plain = tmp_path_factory.mktemp("excerpts"), request.param == "as SigLIP 2"
    split = pre_tokenizers.Split(" ", "merged_with_previous")
    whole = trained(split if is_plain else pre_tokenizers.ByteLevel())
    whole.save(str(folder / "tokenizer.json"))
    return whole, TokenizerExcerpts(folder / "tokenizer.json", Cache(folder)), is_plain


@settings(deadline=None, max_examples=50)
@given(
    st.lists(st.sampled_from([*REFERENCE_PHRASES, " ", "<eos>"]) | st.text(max_size=3), max_size=6)
)
def test_any_text_gets_the_tokens_of_the_whole_tokenizer(tokenizers, parts):
    (whole, excerpts, _), text = tokenizers, "".join(parts)
    assert excerpts.for_text(text).encode(text).ids == whole.encode(text).ids


def test_only_a_tokenizer_whose_pieces_are_substrings_is_cut_down(tokenizers):
    whole, excerpts, is_plain = tokenizers
    assert (excerpts.for_text("a forest").get_vocab_size() < whole.get_vocab_size() / 2) == is_plain


def test_a_long_text_gets_the_whole_tokenizer(tokenizers):
    whole, excerpts, _ = tokenizers
    assert excerpts.for_text("a forest " * 1000).get_vocab_size() == whole.get_vocab_size()
