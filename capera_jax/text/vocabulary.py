"""Converts captions to the decoder's token ids, and back."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers

from capera_jax.errors import InputError, damaged
from capera_jax.storage import files
from capera_jax.text import ptb, scripts

WORDS = "words"  # This value of `decoder.tokenizer` asks for `word_vocabulary`.
_BATCH_SIZE = 4096
# These are the start and end tokens of BERT's family, GPT-2's, and RoBERTa's.
MARKERS = (("[CLS]", "[SEP]"), ("<|endoftext|>", "<|endoftext|>"), ("<s>", "</s>"))
_BRACKETS = {"-lrb-": "(", "-rrb-": ")", "-lsb-": "[", "-rsb-": "]", "-lcb-": "{", "-rcb-": "}"}
_BRACKET = re.compile(r"-l[rsc]b- ?| ?-r[rsc]b-")


class Vocabulary:
    """A tokenizer, and the pieces of it that the decoder has: all, or those seen in training.

    A piece is the tokenizer's number for a token, and an id is the decoder's.
    """

    stops: tuple[int, ...] = ()  # These ids also end a caption, but stay part of it.
    avoided: tuple[int, ...] = ()  # These ids are words that a caption may not use.

    def __init__(
        self,
        tokenizer: Tokenizer,
        pieces: Sequence[int] | None = None,
        whole_words: bool = True,
        symbols: bool = True,
    ) -> None:
        """`whole_words` and `symbols` are False only for vocabularies stored without them."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # "[SEP]" in a caption is only text.
        self.tokenizer, self.trimmed = tokenizer, pieces is not None
        self.whole_words, self.symbols = whole_words, symbols
        self.pieces = range(tokenizer.get_vocab_size()) if pieces is None else list(pieces)
        self._ids = {piece: id for id, piece in enumerate(self.pieces)}
        self.start, self.end = (self._ids[piece] for piece in _marker_pieces(tokenizer))

    def __len__(self) -> int:
        return len(self.pieces)

    @property
    def is_extended(self) -> bool:
        """Whether it is BERT's with more pieces, which were learnt from the training captions."""
        is_wordpiece = isinstance(self.tokenizer.model, models.WordPiece)
        cuts_only_at_spaces = isinstance(
            self.tokenizer.pre_tokenizer, pre_tokenizers.WhitespaceSplit
        )
        return is_wordpiece and cuts_only_at_spaces

    @property
    def suppressed_tokens(self) -> tuple[int, ...]:
        """The ids that stand for no text, such as that of an unknown word."""
        added = self.tokenizer.get_added_tokens_decoder()
        special = {self._ids[p] for p, token in added.items() if token.special and p in self._ids}
        return tuple(sorted(special - {self.end}))

    @property
    def spellings(self) -> list[str | None]:
        """The text of each id's token."""
        return [self.tokenizer.id_to_token(piece) for piece in self.pieces]

    @property
    def digest(self) -> str:
        """A hash of the stored form, which identifies the vocabulary."""
        return files.digest(self.to_dict())

    def stream(self, captions: Iterable[str]) -> Iterator[list[int]]:
        """Yields each caption's ids, from the start token to the end token."""
        words = ptb.tokenize_keeping_symbols if self.symbols else ptb.tokenize
        words = words if self.whole_words else ptb.tokenize_cutting_at_marks
        split = words if isinstance(self.tokenizer.model, models.WordLevel) else str.split
        texts = (" ".join(split(caption)) for caption in captions)
        while batch := list(itertools.islice(texts, _BATCH_SIZE)):
            for encoding in self.tokenizer.encode_batch_fast(batch, add_special_tokens=False):
                yield [self.start, *(self._ids[piece] for piece in encoding.ids), self.end]

    def encode(self, captions: Iterable[str]) -> dict[str, list[int]]:
        """Returns the ids of each distinct caption."""
        distinct = list(dict.fromkeys(captions))
        return dict(zip(distinct, self.stream(distinct), strict=True))

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the text of some ids, with the tokenizer's extra spaces removed."""
        text = self.tokenizer.decode([self.pieces[id] for id in ids])
        if self.is_extended:  # It keeps the text's own spaces.
            return " ".join(text.removeprefix("##").split())
        if isinstance(self.tokenizer.model, models.WordPiece):
            text = re.sub(r"(?<=\w) ([-'/]) (?=\w)", r"\1", text)  # BERT cuts words at these.
        if isinstance(self.tokenizer.model, models.WordLevel):
            text = re.sub(r" (n't|'s|'re|'ve|'ll|'d|'m)\b", r"\1", text)
            text = _BRACKET.sub(lambda found: _BRACKETS[found[0].strip()], text)
        spaces_tokens = isinstance(self.tokenizer.model, models.WordLevel | models.WordPiece)
        if spaces_tokens and self.whole_words:
            text = scripts.rejoined(text)
        return " ".join(text.split())

    def trim(self, captions: Iterable[str]) -> "Vocabulary":
        """Keeps only the pieces that these captions use, which makes the softmax far smaller."""
        used = {self.pieces[id] for ids in self.stream(captions) for id in ids}
        return Vocabulary(self.tokenizer, sorted(used), self.whole_words, self.symbols)

    def to_dict(self) -> dict[str, Any]:
        """Returns the form in which the vocabulary is stored."""
        tokenizer = json.loads(self.tokenizer.to_str())
        pieces = self.pieces if self.trimmed else None
        splitting = {"whole_words": self.whole_words, "symbols": self.symbols}
        return {"tokenizer": tokenizer, "pieces": pieces} | splitting

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Vocabulary":
        """Rebuilds a vocabulary from the result of `to_dict`."""
        tokenizer = Tokenizer.from_str(json.dumps(stored["tokenizer"]))
        whole_words, symbols = stored.get("whole_words", False), stored.get("symbols", False)
        return cls(tokenizer, stored["pieces"], whole_words, symbols)

    def to_bytes(self) -> bytes:
        """Returns the stored form as JSON."""
        return json.dumps(self.to_dict()).encode()

    def save(self, path: Path) -> None:
        """Writes the vocabulary to a JSON file, whole or not at all."""
        files.write_bytes(path, self.to_bytes())

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        """Reads a file that `save` wrote."""
        content = path.read_bytes()
        try:
            return cls.from_dict(json.loads(content))
        except Exception as error:  # The library raises no narrower type.
            raise damaged(path) from error


def _marker_pieces(tokenizer: Tokenizer) -> tuple[int, int]:
    for pair in MARKERS:
        start, end = map(tokenizer.token_to_id, pair)
        if start is not None and end is not None:
            return start, end
    raise InputError(
        "decoder.tokenizer has no start and end tokens that we know.\nUse one with "
        + ", or ".join(f"{start} and {end}" for start, end in MARKERS)
    )


def word_vocabulary(captions: Iterable[str], min_count: int = 1) -> Vocabulary:
    """Builds a vocabulary of the captions' PTB words (Kim et al., 4.1), without rare ones."""
    counts = Counter(word for text in captions for word in ptb.tokenize_keeping_symbols(text))
    special = ["[UNK]", *MARKERS[0]]
    words = special + sorted(word for word, count in counts.items() if count >= min_count)
    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    tokenizer.add_special_tokens(special)
    return Vocabulary(tokenizer)


def read_tokenizer(path: Path) -> Tokenizer:
    """Reads a Hugging Face tokenizer.json."""
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises no narrower type.
        raise InputError(f"{path} is not a Hugging Face tokenizer.json: {error}") from error


def read_vocabulary(path: Path) -> Vocabulary:
    """Returns the vocabulary of all the pieces in a Hugging Face tokenizer.json."""
    return Vocabulary(read_tokenizer(path))
