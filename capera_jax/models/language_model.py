"""The language half of a video-language model: its prompt, its decoder and its weights."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import flax.linen as nn

from capera_jax.media.video import clip_times
from capera_jax.models.llama.decoders import VisionDecoder
from capera_jax.models.llama.model import Llama, Sizes
from capera_jax.models.llama.weights import import_llama, peft_files, read_sizes
from capera_jax.weights.tensors import Tensors, read_config
from capera_jax.weights.trees import Tree

if TYPE_CHECKING:
    from capera_jax.models.replies import Replies

NOMINAL_SECONDS = 5  # The clips of a data set share a prompt, so all are said to be as CapERA's.


class Marker(NamedTuple):
    """Stands for a special token in a prompt's layout. In plain text, its spelling is only text."""

    spelling: str


class Timing(NamedTuple):
    """How many seconds a clip lasts, and how far into it each of the shown frames lies."""

    seconds: float
    times: Sequence[float]

    @classmethod
    def even(cls, frames: int, seconds: float = NOMINAL_SECONDS) -> Self:
        """Returns the timing of frames that are spread evenly over a clip."""
        return cls(seconds, clip_times(0, seconds, frames))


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
    def layout(self, timing: Timing, frame_tokens: int, question: str) -> Sequence[str | Marker]:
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
