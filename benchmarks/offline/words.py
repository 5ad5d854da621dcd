"""Made-up words, sentences of them, and tokenizers in which each word is one token."""

import functools
import itertools

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from capera_jax.config.settings import INSTRUCTION
from capera_jax.models.replies import Replies
from capera_jax.models.smolvlm import architecture as prompts

SYLLABLES = [consonant + vowel for consonant in "bdfghklmnprstvz" for vowel in "aeiou"]
CHAT_MARKERS = ["<|endoftext|>", prompts.BEGIN, prompts.AROUND, prompts.WHOLE]
CHAT_MARKERS += [prompts.IMAGE, prompts.END]


@functools.cache
def words(count: int) -> list[str]:
    return [*map("".join, itertools.islice(itertools.product(SYLLABLES, repeat=3), count))]


def sentence(rng: np.random.Generator, vocabulary: int, mean_words: int) -> str:
    """Returns words from the first `vocabulary`, with frequencies that follow Zipf's law."""
    ranks = vocabulary ** rng.random(1 + rng.poisson(mean_words - 1))
    return " ".join(words(vocabulary)[int(rank) - 1] for rank in ranks)


def numbered(pieces: list[str], size: int, prefix: str = "") -> dict[str, int]:
    """Returns a vocabulary of this size: the distinct pieces, then words behind the prefix."""
    distinct = dict.fromkeys([*pieces, *(prefix + word for word in words(size))])
    return dict(zip(distinct, range(size), strict=False))


def bert_tokenizer(size: int) -> Tokenizer:
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    tokenizer = Tokenizer(models.WordPiece(numbered(special, size), unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(special)
    return tokenizer


def siglip_tokenizer(size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel(numbered(["<pad>", "</s>", "<unk>"], size), "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return tokenizer


def smolvlm_tokenizer(size: int) -> Tokenizer:
    """Each word of the default prompt is one token too, so the prompt has about its real length."""
    split = pre_tokenizers.ByteLevel(add_prefix_space=False)

    def with_pieces(pieces: list[str]) -> Tokenizer:
        known = [*CHAT_MARKERS, *sorted(split.alphabet()), *pieces]
        tokenizer = Tokenizer(models.BPE(numbered(known, size, "Ġ"), [], ignore_merges=True))
        tokenizer.pre_tokenizer, tokenizer.decoder = split, decoders.ByteLevel()
        tokenizer.add_special_tokens(CHAT_MARKERS)
        return tokenizer

    by_letters = with_pieces([])
    language = prompts.SmolVlmLanguage()
    replies = Replies(by_letters, language, 2, 1, INSTRUCTION, language.opening)
    prompt = by_letters.decode([*replies.prompt, replies.start])
    return with_pieces([piece for piece, _ in split.pre_tokenize_str(prompt)])
