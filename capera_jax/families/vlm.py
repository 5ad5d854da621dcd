"""Video-language models, which caption as they come, answer questions and can be fine-tuned."""

from functools import cached_property
from typing import Any

import flax.linen as nn

from capera_jax.config.settings import INSTRUCTION, Ignored, Reason, ignored_if
from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.families.clips import ClipFamily
from capera_jax.families.family import Flat, flatten
from capera_jax.families.vocabularies import VocabularySpec
from capera_jax.models import registry
from capera_jax.models.caption_model import CaptionModel
from capera_jax.models.clips import ClipEncoder
from capera_jax.models.language_model import LanguageModel
from capera_jax.models.replies import Replies
from capera_jax.nn.quantisation import KernelAxes, narrowed
from capera_jax.nn.variables import Variables
from capera_jax.storage.cache import Cache
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.weights.converted import converted_once
from capera_jax.weights.tensors import RANDOM, Tensors, checkpoint_digest, repository_of

OWN_DECODER = "the decoder and its tokenizer come from encoder.weights"


class VlmFamily(ClipFamily):
    """Builds the model of any backbone whose folder also declares a language model."""

    group = "vlm"
    works_untrained = True

    @cached_property
    def language(self) -> LanguageModel:
        """The language model of the architecture that `encoder.name` chooses."""
        name = self.settings.encoder.name
        language = registry.architecture("backbone", name).language_model
        if language is None:
            names = [
                other for other, x in registry.built_in("backbone").items() if x.language_model
            ]
            raise InputError(
                f"vlm needs a language model, and the backbone {name} has none. "
                f"Set encoder.name={' or '.join(names)}."
            )
        return language

    def check(self) -> None:
        """Refuses settings that would change the pretrained model's parts or inputs."""
        encoder, decoder = self.settings.encoder, self.settings.decoder
        refuse_if(
            self.settings.data.frames > self.language.most_frames,
            f"{encoder.name} takes at most {self.language.most_frames} frames. Lower data.frames.",
        )
        refuse_if(
            encoder.weights == RANDOM or encoder.centre,
            "vlm needs pretrained encoder.weights, without encoder.centre.",
        )
        changed = decoder.model_dump(exclude_defaults=True, exclude={"max_tokens"})
        names = first_few([f"decoder.{name}" for name in changed])
        refuse_if(changed, f"With vlm, {OWN_DECODER}. Take out {names}.")
        refuse_if(
            self.components.provenance.feature_width,
            f"{self.settings.data.source} holds features, and vlm reads video.",
        )

    def ignored_fields(self) -> Ignored:
        """Adds the fields of the decoder that the language model replaces."""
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
    def _sizes(self) -> dict[str, Any]:
        stored = self.components.provenance.decoder_sizes
        return stored or self.language.stated_sizes(self.components.spec.weights)

    def decoder_sizes(self) -> dict[str, Any]:
        """Returns the language model's sizes, as a run stored them or as the weights state them."""
        return self._sizes

    @property
    def rank(self) -> int:
        """The rank of the LoRA adapters, which is 0 for a model that has none."""
        return self.options.lora_rank if self.components.provenance.trained else 0

    @property
    def language_is_frozen(self) -> bool:
        """Whether the language model's own weights stay as they came."""
        return bool(self.rank) or not self.components.provenance.trained

    def vocabulary_spec(self) -> VocabularySpec:
        """Names the tokenizer that comes with the weights."""
        return VocabularySpec(repository_of(self.components.spec.weights))

    def vocabulary(self, stored: Vocabulary, question: str | None = None) -> Replies:
        """Returns the vocabulary of the replies to a question, which by default is `vlm.prompt`."""
        question = question or self.options.prompt
        is_begun = question == INSTRUCTION and not self.components.provenance.trained
        replies = Replies(
            stored.tokenizer,
            self.language,
            self.settings.data.frames,
            self.components.backbone.tokens(1),
            question,
            opening=self.language.opening if is_begun else "",
        )
        prompt, room = len(replies.prompt), self.settings.decoder.max_tokens
        refuse_if(
            prompt + room > self._sizes["positions"],
            f"The prompt with its frames has {prompt:,} tokens and a caption up to {room:,}, but "
            f"the model knows {self._sizes['positions']:,} positions. Shorten the prompt.",
        )
        return replies

    def encoder(self) -> nn.Module:
        """Returns the tower alone, since its tokens go to the language model as they are."""
        return ClipEncoder(self.components.backbone if self.fine_tuned else None)

    def model(self, vocabulary: Any) -> CaptionModel:
        """Returns the tower and the language model."""
        tower, wanted = self.components.backbone.width, self._sizes["width"]
        refuse_if(
            tower != wanted,
            f"The tower's tokens have a width of {tower}, and the language model's have {wanted}. "
            f"Set encoder.sizes.width={wanted}.",
        )
        decoder = self.language.decoder(
            self._sizes,
            vocabulary,
            frozen=self.language_is_frozen,
            rank=self.rank,
            dtype=self.components.dtype,
            remat=self.settings.train.remat,
        )
        return CaptionModel(self.encoder(), decoder)

    def _language_weights(self) -> Variables:
        tensors = Tensors.open(self.components.spec.weights)
        weights = self.language.import_weights(tensors, self._sizes, self.language_is_frozen)
        return {"decoder": weights}

    def pretrained(self, model: Any, vocabulary: Vocabulary) -> Flat:
        """Adds the language model's weights, if they are trained."""
        given = super().pretrained(model, vocabulary)
        if self.language_is_frozen:
            return given
        return given | flatten({"params": self._language_weights()})

    def frozen(self) -> Variables:
        """Returns the language model's weights, after checking that they are the run's own."""
        return self.quantised({})

    def quantised(self, kernels: KernelAxes) -> Variables:
        """Converts the weights only once, unless they are of a registered architecture."""
        self.components.check_weights()

        def convert() -> Variables:
            return narrowed(self._language_weights(), kernels, "int8")

        spec, cache = self.components.spec, Cache(self.components.cache_dir)
        if spec.name not in registry.built_in("backbone"):
            return convert()
        affects = checkpoint_digest(spec.weights, cache), self._sizes, dict(kernels)
        return converted_once(cache, convert, [type(self.language)], "language", *affects)

    def adapter_files(self, variables: Variables) -> dict[str, bytes]:
        """Returns the LoRA adapters as PEFT's files, unless those would lack a trained tower."""
        if not self.rank or self.fine_tuned:
            return {}
        base = repository_of(self.components.spec.weights)
        return self.language.adapter_files(variables["params"]["decoder"], base)


FAMILY = VlmFamily
