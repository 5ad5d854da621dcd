"""Gets one-line replies from an instruction-tuned Llama-style checkpoint, on one device."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from capera_jax.decoding.search import Search, beam_search
from capera_jax.errors import refuse_if
from capera_jax.models.llama.decoders import PADDING, ChatDecoder
from capera_jax.models.llama.model import Llama
from capera_jax.models.llama.weights import import_llama, read_sizes
from capera_jax.nn.precision import compute_dtype, fastest_float
from capera_jax.nn.variables import FROZEN, Variables
from capera_jax.parallel.sharding import round_up
from capera_jax.text.chat import ChatTemplate, Conversation
from capera_jax.text.vocabulary import read_tokenizer
from capera_jax.weights.tensors import (
    TOKENIZER,
    FileKind,
    Tensors,
    locate,
    read_config,
    repository_of,
)

TEMPLATE = FileKind("chat template", ("chat_template.jinja",), (".jinja",))
STEP = 16  # Lengths are rounded up to multiples of this, since each one is compiled.

_greedy = jax.jit(beam_search, static_argnums=(0, 1))


class Chat:
    """Answers conversations with a chat model. Its weights are loaded when first needed."""

    def __init__(self, source: str, dtype: Any = None) -> None:
        """`source` is a hub id or a folder. `dtype` defaults to the device's faster one."""
        dtype = dtype or compute_dtype(fastest_float())
        self.source = source
        self.llama = Llama(read_sizes(read_config(source), source), dtype=dtype)
        self.tokenizer = read_tokenizer(locate(repository_of(source), TOKENIZER))
        config = read_config(source, "tokenizer_config.json")
        if not (text := config.get("chat_template")):
            text = locate(repository_of(source), TEMPLATE).read_text("utf-8")
        self.template = ChatTemplate(self.tokenizer, text, config)

    @cached_property
    def _variables(self) -> Variables:
        weights = import_llama(Tensors.open(self.source), self.llama.sizes)
        return jax.device_put({FROZEN: {"llama": weights}})

    @cached_property
    def _stops(self) -> tuple[int, ...]:
        """The tokens that end a reply: any special token, and any that holds a newline."""
        pieces = self.tokenizer.decode_batch(
            [[id] for id in range(self.tokenizer.get_vocab_size())]
        )
        return (*self.template.special, *(id for id, text in enumerate(pieces) if "\n" in text))

    def reply(self, conversations: Sequence[Conversation], length: int) -> list[str]:
        """Returns the greedy reply to each conversation, of at most about `length` tokens."""
        model, search, prompts = self._prepare(conversations, length)
        found = _greedy(model, search, self._variables, prompts)
        return [self._line(tokens) for [tokens] in found.tokens.tolist()]

    def _prepare(
        self, conversations: Sequence[Conversation], length: int
    ) -> tuple[ChatDecoder, Search, Int[np.ndarray, "conversations prefix"]]:
        prompts, positions = self.template.encode(conversations), self.llama.sizes.positions
        refuse_if(
            max(map(len, prompts)) + length > positions,
            f"A prompt and its reply need more than the {positions:,} positions of {self.source}.",
        )
        start = prompts[0][-1]  # The template ends every prompt with the same token.
        prefixes = [prompt[:-1] for prompt in prompts]
        columns = zip(*prefixes, strict=False)
        equal_columns = itertools.takewhile(lambda column: len(set(column)) == 1, columns)
        common = [column[0] for column in equal_columns]
        shared = _padded([common])
        own = _padded([prefix[len(common) :] for prefix in prefixes])
        end, *stops = self._stops
        return (
            ChatDecoder(self.llama, shared.shape[1]),
            Search(start, end, max_length=round_up(length, STEP), stops=tuple(stops)),
            np.concatenate([shared.repeat(len(own), axis=0), own], axis=1),
        )

    def _line(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens).partition("\n")[0].strip()


def _padded(rows: Sequence[Sequence[int]]) -> Int[np.ndarray, "rows length"]:
    length = round_up(max(1, *map(len, rows)), STEP)
    return np.array([[*row, *[PADDING] * (length - len(row))] for row in rows], np.int32)
