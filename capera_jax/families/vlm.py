"""SmolVLM2, a video-language model. It captions as it comes, and can be fine-tuned."""

from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from capera_jax.config.settings import (
    INSTRUCTION,
    Ignored,
    Reason,
    ignored_if,
)
from capera_jax.errors import first_few, refuse_if
from capera_jax.families.clips import ClipFamily
from capera_jax.families.family import Flat, flatten
from capera_jax.families.vocabularies import VocabularySpec
from capera_jax.models.caption_model import CaptionModel
from capera_jax.models.llama.decoders import VisionDecoder
from capera_jax.models.llama.model import Llama, Sizes
from capera_jax.models.llama.weights import import_llama
from capera_jax.models.smolvlm.prompt import MOST_FRAMES, Replies
from capera_jax.models.smolvlm.weights import language_sizes
from capera_jax.nn.variables import Variables
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.weights.tensors import RANDOM, repository_of

# Until it is fine-tuned, the model's reply to this instruction is begun for it, and ends with its
# first sentence. Left to begin, it tells a story. docs/benchmarks.md compares others.
OPENING = "This is a view of"
OWN_DECODER = "the decoder and its tokenizer come from encoder.weights"


class VlmFamily(ClipFamily):
    group = "vlm"
    works_untrained = True

    def check(self) -> None:
        encoder, decoder = self.settings.encoder, self.settings.decoder
        refuse_if(
            encoder.name != "smolvlm" or encoder.weights == RANDOM or encoder.centre,
            "vlm needs a pretrained encoder.name=smolvlm, without encoder.centre.",
        )
        changed = decoder.model_dump(exclude_defaults=True, exclude={"max_tokens"})
        refuse_if(
            changed,
            f"With vlm, {OWN_DECODER}. Take out "
            f"{first_few([f'decoder.{name}' for name in changed])}.",
        )
        refuse_if(
            self.settings.data.frames > MOST_FRAMES,
            f"SmolVLM2 takes at most {MOST_FRAMES} frames. Lower data.frames.",
        )
        refuse_if(
            self.components.provenance.feature_width,
            f"{self.settings.data.source} holds features, and vlm reads video.",
        )

    def ignored_fields(self) -> Ignored:
        ignored = super().ignored_fields()
        ignored.pop("train.remat", None)  # The language model's layers are recomputed too.
        replaced = [name for name, _ in self.settings.decoder if name != "max_tokens"]
        ignored |= {f"decoder.{name}": Reason(OWN_DECODER) for name in replaced}
        return ignored | ignored_if(
            self.options.lora_rank and not self.fine_tuned,
            "train.weight_decay",
            "only LoRA's adapters are trained, and those are not decayed",
        )

    @cached_property
    def sizes(self) -> Sizes:
        if stored := self.components.provenance.decoder_sizes:
            return replace(Sizes(**stored), frequencies=tuple(stored["frequencies"]))
        return language_sizes(self.components.spec.weights)

    def decoder_sizes(self) -> dict[str, Any]:
        return asdict(self.sizes)

    @property
    def rank(self) -> int:
        return self.options.lora_rank if self.components.provenance.trained else 0

    @property
    def language_is_frozen(self) -> bool:
        return bool(self.rank) or not self.components.provenance.trained

    def vocabulary_spec(self) -> VocabularySpec:
        return VocabularySpec(repository_of(self.components.spec.weights))

    def vocabulary(self, stored: Vocabulary) -> Replies:
        steered = self.options.prompt == INSTRUCTION and not self.components.provenance.trained
        return Replies(
            stored.tokenizer,
            frames=self.settings.data.frames,
            frame_tokens=self.components.backbone.tokens(1),
            instruction=self.options.prompt,
            opening=OPENING if steered else "",
        )

    def model(self, vocabulary: Any) -> CaptionModel:
        prompt, room = len(vocabulary.prompt), self.settings.decoder.max_tokens
        refuse_if(
            prompt + room > self.sizes.positions,
            f"The prompt with its frames has {prompt:,} tokens and a caption up to {room:,}, but "
            f"the model knows {self.sizes.positions:,} positions. Shorten the prompt.",
        )
        remat = self.settings.train.remat
        llama = Llama(self.sizes, self.language_is_frozen, self.rank, self.components.dtype, remat)
        decoder = VisionDecoder(llama, vocabulary.prompt, vocabulary.image)
        return CaptionModel(self.encoder(), decoder)

    def _language(self) -> Variables:
        weights = import_llama(self.components.spec.weights, self.sizes, self.language_is_frozen)
        return {"decoder": {"llama": weights}}

    def pretrained(self, model: Any, vocabulary: Vocabulary) -> Flat:
        given = super().pretrained(model, vocabulary)
        return given if self.language_is_frozen else given | flatten({"params": self._language()})

    def frozen(self) -> Variables:
        self.components.check_weights()
        return self._language()


FAMILY = VlmFamily
