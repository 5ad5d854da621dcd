"""Checks whether a tokenizer can spell some captions, and adds the pieces that BERT's lacks."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from capera_jax.text.vocabulary import Vocabulary

MAX_LEARNT_PIECES = 8000
_MAX_PIECE_LENGTH = 12  # Without a limit, a whole Chinese caption could be one piece.


def count_words(captions: Iterable[str]) -> Counter[str]:
    """Counts the space-separated words of the captions, with their punctuation."""
    return Counter(word for caption in captions for word in caption.split())


def misspelt(vocabulary: Vocabulary, words: Iterable[str]) -> list[tuple[str, str]]:
    """Returns each word that loses or changes a character, and what it becomes.

    Case, spaces, punctuation and invisible characters do not count, nor does a ligature that is
    written out.
    """

    def visible(text: str) -> list[str]:
        folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
        return [letter for letter in folded if _is_visible(letter)]

    pairs = _round_trips(vocabulary, words)
    return [
        (word, decoded)
        for word, decoded in pairs
        if decoded != word and visible(decoded) != visible(word)
    ]


def _is_visible(letter: str) -> bool:
    is_variation_selector = "\ufe00" <= letter <= "\ufe0f"
    return not (is_variation_selector or unicodedata.category(letter).startswith(("C", "P", "Z")))


def _round_trips(vocabulary: Vocabulary, words: Iterable[str]) -> Iterator[tuple[str, str]]:
    for word, ids in vocabulary.encode(words).items():
        yield word, vocabulary.decode(ids[1:-1])


def extend_if_needed(bert: Vocabulary, words: Counter[str]) -> Vocabulary:
    """Returns an uncased WordPiece vocabulary, with new pieces if it cannot spell the words.

    BERT also sets each Chinese character and each symbol between spaces, so a word outside ASCII
    must come back exactly.
    """
    non_ascii = (word for word in words if not word.isascii())
    is_exact = all(decoded == word.lower() for word, decoded in _round_trips(bert, non_ascii))
    return bert if is_exact and not misspelt(bert, words) else _extend(bert, words)


def _extend(bert: Vocabulary, words: Counter[str]) -> Vocabulary:
    """Adds pieces after BERT's own, which keep their ids. The result splits only at spaces."""
    normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    lowered: Counter[str] = Counter()
    for word, count in words.items():
        lowered[normalizer.normalize_str(word)] += count
    pieces = bert.tokenizer.get_vocab()
    for piece in sorted({*"".join(lowered), *_frequent_pieces(lowered)}):
        for spelling in (piece, f"##{piece}"):  # It may begin a word, or go on with one.
            pieces.setdefault(spelling, len(pieces))

    unknown = json.loads(bert.tokenizer.to_str())["model"]["unk_token"]
    longest = max(map(len, lowered))
    tokenizer = Tokenizer(
        models.WordPiece(pieces, unk_token=unknown, max_input_chars_per_word=max(longest, 100))
    )
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.decoder = decoders.WordPiece(cleanup=False)
    tokenizer.add_special_tokens(list(bert.tokenizer.get_added_tokens_decoder().values()))
    return Vocabulary(tokenizer)


def _frequent_pieces(words: Counter[str]) -> list[str]:
    """Learns pieces of the words outside ASCII, which would be long if spelt letter by letter."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Punctuation()
    trainer = trainers.BpeTrainer(
        vocab_size=MAX_LEARNT_PIECES,
        min_frequency=2,
        max_token_length=_MAX_PIECE_LENGTH,
        show_progress=False,
    )
    tokenizer.train_from_iterator((w for w in words.elements() if not w.isascii()), trainer)
    return list(tokenizer.get_vocab())
