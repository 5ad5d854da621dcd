"""What a kind of model must answer, so that nothing else asks which kind it has."""

from abc import abstractmethod
from collections.abc import Generator, Sequence, Sized
from typing import Any, ClassVar, Protocol

import flax.linen as nn
import numpy as np
from flax import traverse_util

from capera_jax.annotations.segments import Span
from capera_jax.data.datasets import SOURCES, Dataset
from capera_jax.data.layouts import Layout
from capera_jax.data.packing import Batch, pack_captions
from capera_jax.data.tokens import VocabularySpec
from capera_jax.events.learned import lay_out
from capera_jax.families.parts import Parts
from capera_jax.models import registry
from capera_jax.models.array_types import Variables
from capera_jax.models.caption_model import CaptionModel
from capera_jax.report.accesses import Story
from capera_jax.report.paper import Paper
from capera_jax.report.results import Result
from capera_jax.settings import FamilyOptions, Ignored, Settings, ignored_if
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.training.step import Objective
from capera_jax.weights.backbones import RANDOM
from capera_jax.weights.gpt2 import import_gpt2

Flat = dict[str, np.ndarray]  # Variables by their paths, such as "params/decoder/position".
Stream = Generator[tuple[Any, list[int]], None, None]
ROW_LENGTH = 32  # Of packed captions, for a decoder that walks along its rows.
# The config's fields that a decoder's module may declare, and its own names for them.
DECODER_FIELDS = {
    "decoder.width": "width",
    "decoder.layers": "layers",
    "decoder.heads": "heads",
    "decoder.embedding": "embedding_width",
    "decoder.dropout": "dropout",
}


def flatten(variables: Variables) -> dict[str, Any]:
    return traverse_util.flatten_dict(variables, sep="/")


class Family(Protocol):
    """A subclass writes the four abstract methods, or inherits them from a family like it."""

    group: ClassVar[str] = ""  # The config's name for its options.
    Options: ClassVar[type[FamilyOptions]] = FamilyOptions
    opens_training_media: ClassVar[bool] = True
    works_untrained: ClassVar[bool] = False  # Whether its config can stand for a model.
    not_inherited: ClassVar[tuple[str, ...]] = ()  # Paths that `train.start_from` passes over.

    parts: Parts
    settings: Settings
    options: Any  # The values of its `Options`.

    def __init__(self, parts: Parts) -> None:
        self.parts, self.settings = parts, parts.settings
        self.options = getattr(self.settings, self.group, None)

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
        holds_out = data.name not in SOURCES or SOURCES[data.name].carves_validation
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
        if self.parts.provenance.feature_width:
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
            "remat" not in registry.defaults(type(self.parts.backbone)),
            "train.remat",
            f"the backbone {encoder.name} has no field remat",
        )

    def _ignored_by_the_decoder(self) -> Ignored:
        """A decoder is given only those sizes for which its module has a field."""
        declared = registry.defaults(self.parts.decoder_class)
        ignored: Ignored = {}
        for name, field in DECODER_FIELDS.items():
            cause = f"the decoder {self.settings.decoder.name} has no {field}"
            ignored |= ignored_if(field not in declared, name, cause, "choose another decoder.name")
        return ignored

    # Which modules and weights make the model.

    @abstractmethod
    def encoder(self) -> nn.Module:
        """Called as (inputs, carry, key=None), it gives [events, tokens, width] and a new carry."""

    def vocabulary_spec(self) -> VocabularySpec:
        """Where the vocabulary that a run stores comes from."""
        decoder = self.settings.decoder
        return VocabularySpec(decoder.tokenizer, decoder.min_word_count, decoder.trim_vocabulary)

    def vocabulary(self, stored: Vocabulary) -> Vocabulary:
        """The one that the model speaks in, with any prompt."""
        return stored

    def decoder_sizes(self) -> dict[str, Any] | None:
        """Those that come with the weights. A run keeps them in its provenance."""
        return None

    def model(self, vocabulary: Sized) -> CaptionModel:
        encoder = self.encoder()
        decoder = self.parts.decoder(len(vocabulary), encoder, self.blank_batch().inputs)
        return CaptionModel(encoder, decoder)

    def whole_model(self, vocabulary: Sized) -> CaptionModel:
        """With any localiser, which is the same in every family."""
        return self.model(vocabulary).clone(localiser=self.parts.localiser)

    def pretrained(self, model: Any, vocabulary: Vocabulary) -> Flat:
        """The variables that a new run takes from other people's weights."""
        source = self.settings.decoder.weights
        if source == RANDOM:
            return {}
        size = vocabulary.tokenizer.get_vocab_size()
        decoder = import_gpt2(source, model.decoder, vocabulary.pieces, size)
        return flatten({"params": {"decoder": decoder}})

    def constants(self, training: Any) -> Flat:
        """The constants that a new run takes from the layout of its training split."""
        return {}

    def frozen(self) -> Variables:
        """The collection FROZEN, for a model that has one. It is read again at every start."""
        raise NotImplementedError

    def extra_files(self, variables: Variables) -> dict[str, bytes]:
        """What an export holds for other programs, by name."""
        return {}

    # What is trained.

    def objective(self, plain: Objective) -> Objective:
        """What a stage minimises, given cross-entropy or the self-critical loss."""
        return plain

    # How footage becomes inputs, and how those lie in a batch.

    @abstractmethod
    def layout(self, dataset: Dataset, split: str) -> Layout:
        """A split's items and their inputs. What the cache lacks is computed first."""

    @abstractmethod
    def blank_layout(self) -> Layout:
        """One item of a typical size, whose inputs are zeros and whose captions are empty."""

    @property
    def row_length(self) -> int:
        """About how many caption tokens lie in a row. With 0, each event has a row of its own."""
        return getattr(self.parts.decoder_class, "row_length", ROW_LENGTH)

    def blank_batch(self) -> Batch:
        """From this the model learns the shapes of its parameters."""
        layout = self.blank_layout()
        inputs, _ = layout.fill(layout.items, (1, *layout.need(layout.items, 1)))
        videos = self.parts.blank_videos()
        timelines = lay_out([], (1, videos.cells, videos.width)) if videos else None
        return Batch(inputs, pack_captions([[(0, 0)]], [0], (1, 1, 1)), timelines)

    @abstractmethod
    def stream(self, footage: Any, spans: Sequence[Span], shards: int) -> Stream:
        """One file's inputs, a batch at a time, each with the places of the contexts it completes.

        A batch's rows are a multiple of `shards`.
        """

    @property
    def batches_across_files(self) -> bool:
        """Whether `caption` may put the clips of any files in one batch, in place of `stream`."""
        return False

    # What passes from event to event.

    def first_carry(self, shards: int) -> Any:
        """The carry before `stream`'s first batch. In training and scoring the carry is None."""
        return None

    # What a report adds.

    def nearest_paper(self) -> Paper | None:
        return None

    def memory_figures(
        self, variables: Variables, layout: Layout, results: Sequence[Result]
    ) -> list[Story]:
        return []
