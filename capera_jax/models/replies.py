"""Turns a video-language model's prompts into tokens, and its replies into text."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer

from capera_jax.errors import InputError, refuse_if
from capera_jax.models.language_model import LanguageModel, Marker, Timing
from capera_jax.models.llama.decoders import PADDING
from capera_jax.parallel.sharding import round_up
from capera_jax.text.phrases import without_repeats
from capera_jax.text.vocabulary import Vocabulary

PROMPT_STEP = 16  # Prompts are padded to a multiple of this, since each length is compiled.
SENTENCE_ENDS = (".", '."', "!", "\n")
# A model that sees a few stills can only guess at these, so they are kept for measured motion.
DIRECTIONS = "left right up down forward backward backwards upward upwards downward downwards"
DIRECTIONS += " toward towards away"
PromptArrays = dict[str, Int[np.ndarray, "*events tokens"]]


class Prompt(NamedTuple):
    """Holds the tokens of one event's prompt, up to where the model goes on with its reply."""

    head: tuple[int, ...]  # Every event begins with these, so a batch computes them once.
    rest: tuple[int, ...]
    start: int  # This is the last token, which the search starts from.
    stops: tuple[int, ...]  # These end the reply, as the end token does.
    avoided: tuple[int, ...]  # The reply may not use these.


def stacked(prompts: Sequence[Prompt], least: int = 0) -> PromptArrays:
    """Returns a batch of prompts as a `VisionDecoder` takes them, with room for `least` tokens."""
    room = round_up(max(least, *(len(prompt.rest) for prompt in prompts)), PROMPT_STEP)
    rests = [[*prompt.rest, *[PADDING] * (room - len(prompt.rest))] for prompt in prompts]
    return {"head": np.array(prompts[0].head, np.int32), "rest": np.array(rests, np.int32)}


class Replies(Vocabulary):
    """Treats captions as the replies to one question. They start from the prompt's last token.

    With an `opening`, the reply is begun with it, and the caption is the rest of that sentence.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        language: LanguageModel,
        frames: int,
        frame_tokens: int,
        question: str,
        opening: str = "",
    ) -> None:
        super().__init__(tokenizer)
        self._language, self._frame_tokens = language, frame_tokens
        self.question, self.opening = question, opening
        [self.image], [self.end] = map(self.tokens, (language.image_token, language.end_token))
        self._sentence_ends = [self.tokens(mark)[0] for mark in SENTENCE_ENDS]
        spelled = (self.tokens(f" {word}") for word in DIRECTIONS.split())
        self._directions = [tokens[0] for tokens in spelled if len(tokens) == 1]
        self._nominal = nominal = self.prompt_for(Timing.even(frames), question, opening)
        self.prompt, self.start = nominal.head + nominal.rest, nominal.start
        if opening:
            self.stops, self.avoided = nominal.stops, nominal.avoided

    def prompt_for(self, timing: Timing, question: str, opening: str = "") -> Prompt:
        """Returns the prompt that asks a question about one clip, and begins the reply."""
        frames = len(timing.times)
        *tokens, start = self._laid_out(timing, question) + self.tokens(opening and f" {opening}")
        refuse_if(
            tokens.count(self.image) != frames * self._frame_tokens,
            f"The layout of {type(self._language).__name__} must hold {self._frame_tokens} image "
            f"tokens for each of {frames} frames, and end in text. It holds "
            f"{tokens.count(self.image)}.",
        )
        # What a second and a day have in common does not depend on the clip.
        extremes = [self._laid_out(Timing.even(frames, s), question) for s in (1, 24 * 60 * 60)]
        columns = enumerate(zip(tokens, *extremes, strict=False))
        shared = next(place for place, ids in columns if len(set(ids)) > 1 or self.image in ids)
        # A program is compiled for the number of these tokens, so an unused one becomes padding.
        stops = tuple(token if opening else PADDING for token in self._sentence_ends)
        avoided = tuple(token if opening else PADDING for token in self._directions)
        return Prompt(tuple(tokens[:shared]), tuple(tokens[shared:]), start, stops, avoided)

    def _laid_out(self, timing: Timing, question: str) -> list[int]:
        pieces = self._language.layout(timing, self._frame_tokens, question)
        return [token for piece in pieces for token in self.tokens(piece)]

    def tokens(self, piece: str | Marker) -> list[int]:
        """Returns the ids of some text, or of a special token."""
        if isinstance(piece, str):
            return self.tokenizer.encode(piece, add_special_tokens=False).ids
        if (token := self.tokenizer.token_to_id(piece.spelling)) is None:
            raise InputError(
                f"The tokenizer has no {piece.spelling}, so it is not this architecture's. "
                "Check encoder.name and encoder.weights."
            )
        return [token]

    def prompt_arrays(self) -> PromptArrays:
        """Returns the prompt that the clips of a data set share, as a `VisionDecoder` takes it."""
        parts = {"head": self._nominal.head, "rest": self._nominal.rest}
        return {name: np.array(tokens, np.int32) for name, tokens in parts.items()}

    def stream(self, captions: Iterable[str]) -> Iterator[list[int]]:
        """Yields each caption's ids, from the prompt's last token to the end of the reply."""
        for caption in captions:
            yield [self.start, *self.tokens(" ".join(["", *caption.split()])), self.end]

    def decode(self, ids: Iterable[int]) -> str:
        """Returns a reply's text. The rest of an opening becomes a sentence of its own."""
        text = " ".join(self.tokenizer.decode(list(ids)).split())
        return without_repeats(text[:1].upper() + text[1:]) if self.opening else text

    def to_dict(self) -> dict[str, object]:
        """Adds the start and end tokens, so that the digest follows them."""
        return super().to_dict() | {"markers": [self.start, self.end]}
