"""The interface of a kind of model, so that other code need not ask which kind it has."""

from abc import ABC, abstractmethod
from collections.abc import Sized
from typing import Any, ClassVar

import flax.linen as nn
import numpy as np
from flax import traverse_util

from capera_jax.config.settings import Ignored, Settings, ignored_if
from capera_jax.families.components import Components
from capera_jax.families.vocabularies import VocabularySpec
from capera_jax.models import registry
from capera_jax.models.caption_model import Batch, CaptionModel
from capera_jax.models.decoder import Captions
from capera_jax.models.localiser.timelines import make_timelines
from capera_jax.models.transformer.gpt2 import import_gpt2
from capera_jax.nn.quantisation import KernelAxes, narrowed
from capera_jax.nn.variables import Variables
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.weights.tensors import RANDOM

Flat = dict[str, np.ndarray]  # Variables by their paths, such as "params/decoder/position".
OWN_VALIDATION = ("folder", "synthetic")  # These formats hold no val split out of train.
# The config's fields that a decoder's module may declare, and its own names for them.
DECODER_FIELDS = {
    "decoder.width": "width",
    "decoder.layers": "layers",
    "decoder.heads": "heads",
    "decoder.embedding": "embedding_width",
    "decoder.dropout": "dropout",
    "decoder.feed_context": "feed_context",
}


def flatten(variables: Variables) -> dict[str, Any]:
    """Returns the variables by their paths, whose parts are joined by slashes."""
    return traverse_util.flatten_dict(variables, sep="/")


class Family(ABC):
    """Builds one kind of model from the settings. Subclass `ClipFamily` or `VideoFamily`."""

    group: ClassVar[str] = ""  # The name of its own group of fields in the config.
    opens_training_media: ClassVar[bool] = True  # Whether training needs the videos.
    works_untrained: ClassVar[bool] = False  # Whether its config alone can be used as a model.

    def __init__(self, components: Components) -> None:
        self.components = components
        self.settings: Settings = components.settings
        self.options: Any = getattr(self.settings, self.group, None)  # Its own group of fields.

    def check(self) -> None:
        """Refuses settings that this family cannot run, before any work is done."""
        return

    def ignored_fields(self) -> Ignored:
        """Returns the fields that this model would not read, each with the reason.

        A user who sets one is refused. A subclass adds to these, or removes those that it reads.
        """
        return (
            self.settings.ignored_fields()
            | self._ignored_by_the_data()
            | self._ignored_by_the_backbone()
            | self._ignored_by_the_decoder()
            | ignored_if(
                self.settings.localiser.enabled,
                "decode.window decode.longest_event",
                "the localiser finds the events, and has learnt how long they are",
            )
        )

    def _ignored_by_the_data(self) -> Ignored:
        data = self.settings.data
        holds_out = data.name not in OWN_VALIDATION
        ignored = ignored_if(
            data.name == "activitynet",
            "train.captions",
            "each event has one caption in ActivityNet's format",
        )
        ignored |= ignored_if(
            not holds_out,
            "data.validation",
            f"data.name={data.name} takes its val split as it is, and holds nothing out of train",
        )
        return ignored | ignored_if(
            holds_out and not data.validation,
            "train.patience",
            "there is no val split to score the checkpoints on",
            "set data.validation=True",
        )

    def _ignored_by_the_backbone(self) -> Ignored:
        encoder, only_trained = self.settings.encoder, "train.backbone_learning_rate data.workers"
        if self.components.provenance.feature_width:
            return ignored_if(
                True,
                f"encoder.name encoder.weights encoder.sizes.* {only_trained} train.remat "
                "decode.frame_folders",
                "the data supplies its own features, so no frames are read and no backbone runs",
            )
        if encoder.frozen:
            cause, remedy = "the backbone is frozen", "set encoder.frozen=False"
            return ignored_if(True, f"{only_trained} train.remat", cause, remedy)
        return ignored_if(
            "remat" not in registry.defaults(type(self.components.backbone)),
            "train.remat",
            f"the backbone {encoder.name} has no field remat",
        )

    def _ignored_by_the_decoder(self) -> Ignored:
        """A decoder is given only those sizes for which its module has a field."""
        declared = registry.defaults(self.components.decoder_class)
        ignored: Ignored = {}
        for name, field in DECODER_FIELDS.items():
            cause = f"the decoder {self.settings.decoder.name} has no {field}"
            ignored |= ignored_if(field not in declared, name, cause, "choose another decoder.name")
        return ignored

    @abstractmethod
    def encoder(self) -> nn.Module:
        """Returns a module from (inputs, carry, key) to [events, tokens, width] and a new carry."""

    def vocabulary_spec(self) -> VocabularySpec:
        """Returns how a new run makes the vocabulary that it stores."""
        decoder = self.settings.decoder
        return VocabularySpec(decoder.tokenizer, decoder.min_word_count, decoder.trim_vocabulary)

    def vocabulary(self, stored: Vocabulary) -> Vocabulary:
        """Returns the vocabulary that the model uses. A subclass may add a prompt to it."""
        return stored

    def decoder_sizes(self) -> dict[str, Any] | None:
        """Returns any sizes that come with the weights, which a run keeps in its provenance."""
        return None

    def model(self, vocabulary: Sized) -> CaptionModel:
        """Returns the encoder and the decoder as one module."""
        encoder = self.encoder()
        decoder = self.components.decoder(len(vocabulary), encoder, self.blank_inputs())
        return CaptionModel(encoder, decoder)

    def whole_model(self, vocabulary: Sized) -> CaptionModel:
        """Returns the model together with its localiser, if it has one."""
        return self.model(vocabulary).clone(localiser=self.components.localiser)

    def pretrained(self, model: Any, vocabulary: Vocabulary) -> Flat:
        """Returns the variables that a new run takes from pretrained weights."""
        source = self.settings.decoder.weights
        if source == RANDOM:
            return {}
        size = vocabulary.tokenizer.get_vocab_size()
        decoder = import_gpt2(source, model.decoder, vocabulary.pieces, size)
        return flatten({"params": {"decoder": decoder}})

    def frozen(self) -> Variables:
        """Returns the FROZEN collection of a model that has one. Checkpoints leave it out."""
        raise NotImplementedError

    def quantised(self, kernels: KernelAxes) -> Variables:
        """Returns what `frozen` does, with these kernels in int8."""
        return narrowed(self.frozen(), kernels, "int8")

    @abstractmethod
    def blank_inputs(self) -> Any:
        """Returns the encoder's inputs for one event, as zeros."""

    def blank_batch(self) -> Batch:
        """Returns a batch of zeros, from which the model learns the shapes of its parameters."""
        zeros: Any = np.zeros((1, 1), np.int32)
        captions, timelines = Captions(*[zeros] * len(Captions._fields)), None
        if self.components.localiser:
            timelines = make_timelines(
                [], (1, self.settings.localiser.cells, self.components.row_width)
            )
        return Batch(self.blank_inputs(), captions, timelines)
