"""The language half of a video-language model: its prompt, its decoder and its weights."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import Int
from tokenizers import Tokenizer

from capera_jax.errors import InputError, refuse_if
from capera_jax.models.llama.decoders import PADDING, VisionDecoder
from capera_jax.models.llama.model import Llama, Sizes
from capera_jax.models.llama.weights import import_llama, peft_files, read_sizes
from capera_jax.parallel.sharding import round_up
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.weights.tensors import Tensors, read_config
from capera_jax.weights.trees import Tree

PROMPT_STEP = 32  # A prompt that outgrows its arrays is padded by steps, since each is compiled.


class Marker(NamedTuple):
    """Stands for a special token in a prompt's layout. In plain text, its spelling is only text."""

    spelling: str


class LanguageModel(ABC):
    """Describes the language model behind a vision tower. A subclass gives its prompt's layout.

    The other methods are those of a Llama, a Mistral or a Qwen2 in Hugging Face's files. Override
    them for a language model of another kind.
    """

    image_token: Marker  # Each token of the tower takes the place of one of these.
    end_token: Marker  # This ends a reply.
    most_frames: int
    opening: str = ""  # Until it is fine-tuned, the model's captions are begun with these words.
    prefix: str = "model.text_model."  # This begins the names of its tensors.
    head: str = "lm_head.weight"  # This is the name of its output layer's tensor.

    @abstractmethod
    def layout(self, frames: int, frame_tokens: int, question: str) -> Sequence[str | Marker]:
        """Returns the prompt up to the start of the reply. Each piece is tokenized by itself."""

    def stated_sizes(self, source: str) -> dict[str, Any]:
        """Returns the sizes that come with the weights. They include "width" and "positions"."""
        config = read_config(source)
        text = config.get("text_config", {})
        tied = config.get("tie_word_embeddings", text.get("tie_word_embeddings", False))
        return asdict(read_sizes(text | {"tie_word_embeddings": tied}, source))

    def decoder(self, sizes: dict[str, Any], replies: "Replies", **options: Any) -> nn.Module:
        """Returns the decoder. The options are `frozen`, `rank`, `dtype` and `remat`."""
        head, rest = replies.prompt_arrays().values()
        llama = Llama(_llama_sizes(sizes), **options)
        return VisionDecoder(llama, replies.image, (len(head), len(rest)))

    def import_weights(self, tensors: Tensors, sizes: dict[str, Any], frozen: bool) -> Tree:
        """Returns the decoder's weights, for the collection FROZEN or else for "params"."""
        tensors.discard(f"(?!{self.tensor_names}).*")
        return {"llama": import_llama(tensors, _llama_sizes(sizes), frozen, self.prefix, self.head)}

    def adapter_files(self, params: Tree, base: str) -> dict[str, bytes]:
        """Returns the files in which an export gives the decoder's LoRA adapters to PEFT."""
        return peft_files(params["llama"]["layers"], base, self.prefix)

    @property
    def tensor_names(self) -> str:
        """A regular expression for its tensors in a checkpoint. The others are the tower's."""
        return f"{re.escape(self.prefix)}.*|{re.escape(self.head)}"


def _llama_sizes(stored: dict[str, Any]) -> Sizes:
    return replace(Sizes(**stored), frequencies=tuple(stored["frequencies"]))  # JSON has no tuple.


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
        [self.image], [self.end] = map(self._tokens, (language.image_token, language.end_token))
        pieces = [*language.layout(frames, frame_tokens, question), opening and f" {opening}"]
        *prompt, self.start = (token for piece in pieces for token in self._tokens(piece))
        self.prompt, self._opening = tuple(prompt), opening
        refuse_if(
            prompt.count(self.image) != frames * frame_tokens,
            f"The layout of {type(language).__name__} must hold {frame_tokens} image tokens for "
            f"each of {frames} frames, and end in text. It holds {prompt.count(self.image)}.",
        )
        if opening:
            self.stops = tuple(self._tokens(stop)[0] for stop in (".", '."', "!", "\n"))

    def _tokens(self, piece: str | Marker) -> list[int]:
        if isinstance(piece, str):
            return self.tokenizer.encode(piece, add_special_tokens=False).ids
        if (token := self.tokenizer.token_to_id(piece.spelling)) is None:
            raise InputError(
                f"The tokenizer has no {piece.spelling}, so it is not this architecture's. "
                "Check encoder.name and encoder.weights."
            )
        return [token]

    def prompt_arrays(self, like: Tree | None = None) -> dict[str, Int[np.ndarray, " tokens"]]:
        """Returns the prompt as a `VisionDecoder` takes it, in the shapes of `like` if it fits."""
        first_image = self.prompt.index(self.image)
        parts = {"head": self.prompt[:first_image], "rest": self.prompt[first_image:]}
        arrays = {}
        for name, tokens in parts.items():
            room = len(like[name] if like else tokens)
            room += round_up(max(len(tokens) - room, 0), PROMPT_STEP)
            arrays[name] = np.array([*tokens, *[PADDING] * (room - len(tokens))], np.int32)
        return arrays

    def stream(self, captions: Iterable[str]) -> Iterator[list[int]]:
        """Yields each caption's ids, from the prompt's last token to the end of the reply."""
        for caption in captions:
            yield [self.start, *self._tokens(" ".join(["", *caption.split()])), self.end]

    def decode(self, ids: Iterable[int]) -> str:
        """Returns a reply's text, with a capital letter if it continues an opening."""
        text = " ".join(self.tokenizer.decode(list(ids)).split())
        return text[:1].upper() + text[1:] if self._opening else text

    def to_dict(self) -> dict[str, Any]:
        """Adds the start and end tokens, so that the digest follows them."""
        return super().to_dict() | {"markers": [self.start, self.end]}
