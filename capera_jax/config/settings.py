"""The fields of a config, with their types and policies. docs/configuration.md explains them.

The defaults are the CapERA paper's recipe. A new field also needs a value in `migration.py`.
"""

import ast
import contextlib
import math
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, StringConstraints

from capera_jax.config.policy import Limit, Policy
from capera_jax.errors import refuse_if

Rate = Annotated[float, pydantic.Field(ge=0, lt=1)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
MOST_BEAMS = 1024
LEAST_FPS, LEAST_WINDOW = 1e-4, 0.01
INSTRUCTION = "What is visible in this video? Answer in one short sentence."
DEFAULT_SIGLIP = "google/siglip2-base-patch16-224"

_MACHINE = Policy.ADJUSTABLE | Policy.NEUTRAL  # Such a field suits the work to a machine.
_CHOOSES_DATA = Policy.OVERRIDABLE | Policy.DATA_SET_ONLY  # A model may be scored on other data.


class Reason(NamedTuple):
    """Why a field has no effect, and what would give it one. Both become clauses of a message."""

    cause: str
    remedy: str = ""


Ignored = dict[str, Reason]  # The keys are fields' names, or patterns such as "temporal.*".


def ignored_if(condition: object, names: str, cause: str, remedy: str = "") -> Ignored:
    """Gives each of the space-separated names the same reason, if the condition holds."""
    return dict.fromkeys(names.split(), Reason(cause, remedy)) if condition else {}


def check_window(seconds: float) -> None:
    """Refuses a caption window that is neither 0 nor a usable number of seconds."""
    refuse_if(
        seconds and not LEAST_WINDOW <= seconds < math.inf,
        f"The window must be 0 (a whole file) or at least {LEAST_WINDOW} seconds, not {seconds}.",
    )


def literal(value: Any) -> Any:
    """Parses a flag's text as a Python literal, such as (2, 2), or else returns it unchanged."""
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(value)
    return value


class Group(pydantic.BaseModel):
    """An immutable group of fields, whose values may be given as the text of a flag."""

    model_config = {"frozen": True, "allow_inf_nan": False, "coerce_numbers_to_str": True}

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _parse(cls, value: Any, field: pydantic.ValidationInfo) -> Any:
        if isinstance(value, PurePath):
            return str(value)
        is_text = cls.model_fields[str(field.field_name)].annotation is str
        return value if is_text else literal(value)

    def ignored_fields(self) -> Ignored:
        """Returns the fields that other values in this group leave without an effect."""
        return {}


class FamilyOptions(Group):
    """The fields of one model family. Setting `enabled` chooses that family."""

    enabled: bool = False


class VideoOptions(FamilyOptions):
    """The fields of every family that reads whole videos."""

    videos_per_lane: Annotated[PositiveInt, Policy.ADJUSTABLE, Policy.DATA_SET_ONLY] = 8


class MemoryOptions(VideoOptions):
    """The fields of the consecutive DNC."""

    context: bool = True
    cross_gradients: bool = False
    normalise: bool = False
    normalise_reads: bool = False
    event_steps: Annotated[NonNegativeInt, Limit(1024)] = 0
    noise: Annotated[NonNegativeFloat, Limit(100), Policy.TRAINING_ONLY] = 0.0
    blend: Annotated[Rate, Policy.TRAINING_ONLY] = 0.0
    wipe: Annotated[Rate, Policy.TRAINING_ONLY] = 0.0
    controller: Annotated[PositiveInt, Limit(32_768)] = 256
    slots: Annotated[PositiveInt, Limit(8192)] = 256
    slot_width: Annotated[PositiveInt, Limit(8192)] = 64
    read_heads: Annotated[PositiveInt, Limit(256)] = 4
    dropout: Rate = 0.3

    def ignored_fields(self) -> Ignored:
        """Returns the fields that need a memory between events, or events that are pooled."""
        return ignored_if(
            not self.context,
            "cross_gradients wipe",
            "no memory passes from event to event",
            "set memory.context=True",
        ) | ignored_if(
            not self.event_steps,
            "noise blend",
            "it changes pooled events, and this DNC reads every row",
            "set memory.event_steps",
        )


class TextOnlyOptions(FamilyOptions):
    """The fields of training on captions alone."""

    noise: NonNegativeFloat = 0.5
    temperature: Annotated[PositiveFloat, Policy.ADJUSTABLE] = 0.01


class VlmOptions(FamilyOptions):
    """The fields of a video-language model."""

    prompt: Annotated[Text, Policy.ADJUSTABLE, Policy.PUBLIC] = INSTRUCTION
    lora_rank: Annotated[NonNegativeInt, Limit(1024), Policy.TRAINING_ONLY] = 16
    # It gives a second opinion on yes-or-no questions. If it is empty, nothing is downloaded.
    siglip: Annotated[str, Policy.ADJUSTABLE, Policy.CAPTION_ONLY, Policy.HUB_ID_OR_PATH] = (
        DEFAULT_SIGLIP
    )


class DataSettings(Group):
    """Which data set is read, and how its videos are sampled."""

    name: Annotated[str, _CHOOSES_DATA] = "capera"
    # The data may move, but its content is compared with the digest that a run recorded.
    source: Annotated[str, _MACHINE, Policy.DATA_SET_ONLY, Policy.PATH] = "data/capera"
    frames: Annotated[PositiveInt, Limit(2048)] = 8
    skip_bad: Annotated[bool, Policy.ADJUSTABLE, Policy.DATA_SET_ONLY] = False
    # A trained model cannot change this, or it would be scored on its own training clips.
    validation: Annotated[bool, Policy.DATA_SET_ONLY] = True
    augment: Annotated[bool, Policy.OVERRIDABLE, Policy.TRAINING_ONLY] = False
    workers: Annotated[NonNegativeInt, Limit(256), _MACHINE, Policy.TRAINING_ONLY] = 2
    fps: Annotated[PositiveFloat, Limit(1000), Policy.OVERRIDABLE] = 30.0
    stride: Annotated[PositiveInt, Policy.OVERRIDABLE] = 8
    scene: Annotated[Literal["clips", "stories"], _CHOOSES_DATA] = "clips"
    examples: Annotated[PositiveInt, Limit(1_000_000), _CHOOSES_DATA] = 2000

    def ignored_fields(self) -> Ignored:
        """Returns the fields that are only for files, or those that are only for rendered data."""
        if self.name == "synthetic":
            cause = "synthetic data is rendered, not read from files"
            return {"source": Reason(cause, "set data.name to the files' format, such as folder")}
        cause = "only synthetic data is rendered"
        return dict.fromkeys(("scene", "examples"), Reason(cause, "set data.name=synthetic"))


class EncoderSettings(Group):
    """The visual backbone and its weights."""

    name: Annotated[str, Policy.PUBLIC] = "timesformer"
    # The weights may move, but their content is compared with the digest that a run recorded.
    weights: Annotated[str, Policy.ADJUSTABLE, Policy.HUB_ID_OR_PATH] = (
        "facebook/timesformer-base-finetuned-k600"
    )
    frozen: Annotated[bool, Policy.TRAINING_ONLY] = True
    centre: bool = False
    noise: Annotated[NonNegativeFloat, Limit(100), Policy.TRAINING_ONLY] = 0.0
    sizes: dict[str, Annotated[Any, pydantic.BeforeValidator(literal)]] = {}


class TemporalSettings(Group):
    """The module that fuses the frames of a per-frame backbone."""

    enabled: bool = True
    heads: PositiveInt = 8
    hidden: Annotated[PositiveInt, Limit(131_072)] = 512


class DecoderSettings(Group):
    """The text decoder and its vocabulary."""

    name: Annotated[str, Policy.PUBLIC] = "transformer"
    weights: Annotated[str, Policy.HUB_ID_OR_PATH] = "random"
    tokenizer: Annotated[str, Policy.HUB_ID_OR_PATH] = "google-bert/bert-base-uncased"
    trim_vocabulary: bool = False
    min_word_count: PositiveInt = 1
    max_tokens: Annotated[PositiveInt, Limit(16_384)] = 120
    width: Annotated[PositiveInt, Limit(32_768)] = 768
    layers: Annotated[PositiveInt, Limit(256)] = 4
    heads: PositiveInt = 12
    embedding: Annotated[PositiveInt, Limit(32_768)] = 300
    dropout: Rate = 0.1
    feed_context: bool = False

    def ignored_fields(self) -> Ignored:
        """Returns the field that belongs to the other kind of tokenizer."""
        if self.tokenizer == "words":
            cause = "a vocabulary of words holds only the training words already"
            return {"trim_vocabulary": Reason(cause, "use decoder.min_word_count")}
        cause = "the tokenizer has a vocabulary of its own"
        return {"min_word_count": Reason(cause, "set decoder.tokenizer=words")}


class LocaliserSettings(Group):
    """The optional module that finds the events in a video."""

    enabled: bool = False
    cells: Annotated[PositiveInt, Limit(2048)] = 128
    width: Annotated[PositiveInt, Limit(8192)] = 64
    layers: Annotated[PositiveInt, Limit(64)] = 5
    dropout: Rate = 0.3
    feature_dropout: Rate = 0.5
    noise: Annotated[NonNegativeFloat, Limit(100)] = 0.0
    batch_size: Annotated[NonNegativeInt, Limit(65_536), Policy.TRAINING_ONLY] = 0
    density: Annotated[PositiveFloat, Limit(100), Policy.ADJUSTABLE] = 1.0


class TrainSettings(Group):
    """The schedule, the optimizer and the checkpoints of a run."""

    start_from: Annotated[str, Policy.RESUMABLE, Policy.PATH] = ""
    epochs: Annotated[PositiveInt, Policy.RESUMABLE] = 50
    steps: Annotated[NonNegativeInt, Limit(10**9), Policy.RESUMABLE] = 0
    min_epoch_steps: Annotated[NonNegativeInt, Limit(10**9), Policy.RESUMABLE] = 0
    batch_size: Annotated[PositiveInt, Limit(65_536)] = 10
    captions: PositiveInt = 5
    learning_rate: PositiveFloat = 3e-4
    backbone_learning_rate: NonNegativeFloat = 3e-5
    schedule: Literal["constant", "cosine"] = "constant"
    warmup_steps: NonNegativeInt = 0
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: NonNegativeFloat = 0.0
    accumulate: Annotated[PositiveInt, Policy.RESUMABLE] = 1
    remat: Annotated[bool, Policy.RESUMABLE, Policy.NEUTRAL] = True
    shapes: Annotated[PositiveInt, Limit(1024), Policy.RESUMABLE, Policy.NEUTRAL] = 4
    log_every: Annotated[PositiveInt, Policy.RESUMABLE, Policy.NEUTRAL] = 10
    checkpoint_every: Annotated[PositiveInt, Policy.RESUMABLE] = 250
    patience: Annotated[NonNegativeInt, Policy.RESUMABLE] = 0
    score_test: Annotated[bool, Policy.RESUMABLE] = True

    def ignored_fields(self) -> Ignored:
        """Returns the fields that count epochs, if the run's length is given in steps."""
        cause = f"train.steps={self.steps} decides the run's length"
        return ignored_if(self.steps, "epochs min_epoch_steps", cause, "set train.steps=0")


class SelfCriticalSettings(Group):
    """The optional second stage of training, which maximises CIDEr-D."""

    steps: Annotated[NonNegativeInt, Limit(10**9)] = 0
    # Each sample's baseline is the mean reward of the others, so there must be two.
    samples: Annotated[int, pydantic.Field(ge=2), Limit(1024)] = 5
    learning_rate: PositiveFloat = 5e-5

    def ignored_fields(self) -> Ignored:
        """Returns the stage's other fields, if it has no steps."""
        cause, remedy = "there is no self-critical stage", "set self_critical.steps"
        return ignored_if(not self.steps, "samples learning_rate", cause, remedy)


class DecodeSettings(Group):
    """How captions are generated, and how `caption` divides a file into spans."""

    beam_size: Annotated[PositiveInt, Limit(MOST_BEAMS)] = 1
    max_length: PositiveInt = 50
    length_penalty: NonNegativeFloat = 0.0
    consensus: Annotated[NonNegativeInt, Limit(4096)] = 0
    temperature: PositiveFloat = 0.7
    batch_size: Annotated[PositiveInt, Policy.NEUTRAL] = 32
    window: Annotated[NonNegativeFloat, Policy.CAPTION_ONLY] = 5.0
    longest_event: Annotated[float, pydantic.Field(ge=1), Limit(600), Policy.CAPTION_ONLY] = 30.0
    frame_folders: Annotated[bool, Policy.CAPTION_ONLY] = False

    def ignored_fields(self) -> Ignored:
        """Returns the fields that belong to another search than the chosen one."""
        return ignored_if(
            not self.consensus,
            "temperature",
            "only consensus decoding samples captions",
            "set decode.consensus",
        ) | ignored_if(
            self.beam_size == 1,
            "length_penalty",
            "only a search with several beams compares captions of different lengths",
            "set decode.beam_size to 2 or more",
        )


class MeshSettings(Group):
    """The number of devices along each axis of the mesh. An axis of -1 takes the rest."""

    data: int = -1
    fsdp: int = 1
    tensor: int = 1


class Settings(Group):
    """A whole config, after its values have been checked."""

    seed: Annotated[NonNegativeInt, Limit(2**63 - 1), Policy.TRAINING_ONLY] = 0
    cache_dir: Annotated[str, _MACHINE, Policy.PATH] = "~/.cache/capera_jax"
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "int8"], Policy.ADJUSTABLE] = "auto"
    data: DataSettings = DataSettings()
    encoder: EncoderSettings = EncoderSettings()
    temporal: TemporalSettings = TemporalSettings()
    decoder: DecoderSettings = DecoderSettings()
    localiser: LocaliserSettings = LocaliserSettings()
    train: Annotated[TrainSettings, Policy.TRAINING_ONLY] = TrainSettings()
    self_critical: Annotated[SelfCriticalSettings, Policy.RESUMABLE, Policy.TRAINING_ONLY] = (
        SelfCriticalSettings()
    )
    decode: Annotated[DecodeSettings, Policy.ADJUSTABLE] = DecodeSettings()
    mesh: Annotated[MeshSettings, _MACHINE] = MeshSettings()
    memory: MemoryOptions = MemoryOptions()
    text_only: TextOnlyOptions = TextOnlyOptions()
    vlm: VlmOptions = VlmOptions()

    def ignored_fields(self) -> Ignored:
        """Returns, by their dotted names, the fields that no model would read with these values."""
        ignored: Ignored = {}
        groups = {name: value for name, value in self if isinstance(value, Group)}
        for name, group in groups.items():
            own = group.ignored_fields()
            if not getattr(group, "enabled", True):
                disabled = Reason(f"{name}.enabled is False", f"set {name}.enabled=True")
                own = {field: disabled for field, _ in group if field != "enabled"}
            ignored |= {f"{name}.{field}": reason for field, reason in own.items()}
        return ignored

    @pydantic.model_validator(mode="after")
    def _check_consistency(self) -> Self:
        decoder, decode = self.decoder, self.decode
        refuse_if(
            decoder.name == "transformer" and decoder.width % decoder.heads,
            "decoder.width must be a multiple of decoder.heads.",
        )
        refuse_if(
            decoder.name != "transformer" and decoder.weights != "random",
            "decoder.weights are GPT-2's, so they need decoder.name=transformer.",
        )
        refuse_if(
            decode.max_length > decoder.max_tokens,
            f"decode.max_length must not exceed decoder.max_tokens, which is {decoder.max_tokens}.",
        )
        refuse_if(
            decode.consensus and decode.beam_size > 1,
            "decode.consensus samples captions, so set it to 0 to search with decode.beam_size.",
        )
        refuse_if(
            self.train.accumulate > self.train.batch_size,
            "train.accumulate must not exceed train.batch_size.",
        )
        refuse_if(
            self.data.augment and self.encoder.frozen,
            "data.augment needs encoder.frozen=False: a frozen backbone sees each clip only once.",
        )
        refuse_if(
            self.localiser.enabled and not self.encoder.frozen,
            "localiser.enabled reads features, so it needs encoder.frozen=True.",
        )
        return self
