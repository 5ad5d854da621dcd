"""A config's fields as typed values. docs/configuration.md explains them.

The defaults are the CapERA paper's recipe.
"""

import ast
import contextlib
import math
from pathlib import PurePath
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, StringConstraints

from capera_jax.errors import refuse_if

Rate = Annotated[float, pydantic.Field(ge=0, lt=1)]
MOST_BEAMS = 1024
LEAST_FPS, LEAST_WINDOW = 1e-4, 0.01
INSTRUCTION = "What is visible in this video? Answer in one short sentence."


class Limit(NamedTuple):
    """Far above real use: a greater value is a slip, and would run until memory or patience ends.

    It is not pydantic's `le`, since a model that was stored with a greater one must still open.
    """

    most: int


class Reason(NamedTuple):
    """Why a field has no effect, and what would give it one. Both become clauses of a message."""

    cause: str
    remedy: str = ""


Ignored = dict[str, Reason]  # The keys are fields' names, or patterns such as "temporal.*".


def ignored_if(condition: object, names: str, cause: str, remedy: str = "") -> Ignored:
    """Gives each of the space-separated names the same reason, if the condition holds."""
    return dict.fromkeys(names.split(), Reason(cause, remedy)) if condition else {}


def check_window(seconds: float) -> None:
    refuse_if(
        seconds and not LEAST_WINDOW <= seconds < math.inf,
        f"The window must be 0 (a whole file) or at least {LEAST_WINDOW} seconds, not {seconds}.",
    )


def literal(value: Any) -> Any:
    """What Python makes of a flag's text, such as 1e3 or (2, 2). Anything else stays as it is."""
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(value)
    return value


class Group(pydantic.BaseModel):
    model_config = {"frozen": True, "allow_inf_nan": False, "coerce_numbers_to_str": True}

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _read(cls, value: Any, field: pydantic.ValidationInfo) -> Any:
        if isinstance(value, PurePath):
            return str(value)
        is_text = cls.model_fields[str(field.field_name)].annotation is str
        return value if is_text else literal(value)

    def ignored_fields(self) -> Ignored:
        """Returns the fields that other values in this group leave without an effect."""
        return {}


class FamilyOptions(Group):
    """A family's own fields. `enabled` chooses the family."""

    adjustable: ClassVar[tuple[str, ...]] = ()  # Those that may change after training has begun.

    enabled: bool = False


class VideoOptions(FamilyOptions):
    adjustable: ClassVar[tuple[str, ...]] = ("videos_per_lane",)

    videos_per_lane: PositiveInt = 8


class MemoryOptions(VideoOptions):
    context: bool = True
    cross_gradients: bool = False
    normalise: bool = False
    controller: Annotated[PositiveInt, Limit(32_768)] = 256
    slots: Annotated[PositiveInt, Limit(8192)] = 256
    slot_width: Annotated[PositiveInt, Limit(8192)] = 64
    read_heads: Annotated[PositiveInt, Limit(256)] = 4
    dropout: Rate = 0.3

    def ignored_fields(self) -> Ignored:
        cause, remedy = "no memory passes from event to event", "set memory.context=True"
        return ignored_if(not self.context, "cross_gradients", cause, remedy)


class TextOnlyOptions(FamilyOptions):
    adjustable = ("temperature",)

    noise: NonNegativeFloat = 0.5
    temperature: PositiveFloat = 0.01


class VlmOptions(FamilyOptions):
    adjustable = ("prompt",)

    prompt: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = INSTRUCTION
    lora_rank: Annotated[NonNegativeInt, Limit(1024)] = 16


class DataSettings(Group):
    name: str = "capera"
    source: str = "data/capera"
    frames: Annotated[PositiveInt, Limit(2048)] = 8
    skip_bad: bool = False
    validation: bool = True
    augment: bool = False
    workers: Annotated[NonNegativeInt, Limit(256)] = 2
    fps: Annotated[PositiveFloat, Limit(1000)] = 30.0
    stride: PositiveInt = 8
    scene: Literal["clips", "stories"] = "clips"
    examples: Annotated[PositiveInt, Limit(1_000_000)] = 2000

    def ignored_fields(self) -> Ignored:
        if self.name == "synthetic":
            cause = "synthetic data is rendered, not read from files"
            return {"source": Reason(cause, "set data.name to the files' format, such as folder")}
        cause = "only synthetic data is rendered"
        return dict.fromkeys(("scene", "examples"), Reason(cause, "set data.name=synthetic"))


class EncoderSettings(Group):
    name: str = "timesformer"
    weights: str = "facebook/timesformer-base-finetuned-k600"
    frozen: bool = True
    centre: bool = False
    noise: Annotated[NonNegativeFloat, Limit(100)] = 0.0
    sizes: dict[str, Annotated[Any, pydantic.BeforeValidator(literal)]] = {}


class TemporalSettings(Group):
    enabled: bool = True
    heads: PositiveInt = 8
    hidden: Annotated[PositiveInt, Limit(131_072)] = 512


class DecoderSettings(Group):
    name: str = "transformer"
    weights: str = "random"
    tokenizer: str = "google-bert/bert-base-uncased"
    trim_vocabulary: bool = False
    min_word_count: PositiveInt = 1
    max_tokens: Annotated[PositiveInt, Limit(16_384)] = 120
    width: Annotated[PositiveInt, Limit(32_768)] = 768
    layers: Annotated[PositiveInt, Limit(256)] = 4
    heads: PositiveInt = 12
    embedding: Annotated[PositiveInt, Limit(32_768)] = 300
    dropout: Rate = 0.1

    def ignored_fields(self) -> Ignored:
        if self.tokenizer == "words":
            cause = "a vocabulary of words holds only the training words already"
            return {"trim_vocabulary": Reason(cause, "use decoder.min_word_count")}
        cause = "the tokenizer has a vocabulary of its own"
        return {"min_word_count": Reason(cause, "set decoder.tokenizer=words")}


class LocaliserSettings(Group):
    enabled: bool = False
    cells: Annotated[PositiveInt, Limit(2048)] = 128
    width: Annotated[PositiveInt, Limit(8192)] = 64
    layers: Annotated[PositiveInt, Limit(64)] = 5
    dropout: Rate = 0.3
    feature_dropout: Rate = 0.5
    noise: Annotated[NonNegativeFloat, Limit(100)] = 0.0
    density: Annotated[PositiveFloat, Limit(100)] = 1.0


class TrainSettings(Group):
    start_from: str = ""
    epochs: PositiveInt = 50
    steps: Annotated[NonNegativeInt, Limit(10**9)] = 0
    min_epoch_steps: Annotated[NonNegativeInt, Limit(10**9)] = 0
    batch_size: Annotated[PositiveInt, Limit(65_536)] = 10
    captions: PositiveInt = 5
    learning_rate: PositiveFloat = 3e-4
    backbone_learning_rate: NonNegativeFloat = 3e-5
    schedule: Literal["constant", "cosine"] = "constant"
    warmup_steps: NonNegativeInt = 0
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: NonNegativeFloat = 0.0
    accumulate: PositiveInt = 1
    remat: bool = True
    shapes: Annotated[PositiveInt, Limit(1024)] = 4
    log_every: PositiveInt = 10
    checkpoint_every: PositiveInt = 250
    patience: NonNegativeInt = 0
    score_test: bool = True

    def ignored_fields(self) -> Ignored:
        cause = f"train.steps={self.steps} decides the run's length"
        return ignored_if(self.steps, "epochs min_epoch_steps", cause, "set train.steps=0")


class SelfCriticalSettings(Group):
    steps: Annotated[NonNegativeInt, Limit(10**9)] = 0
    # Each is judged against the others.
    samples: Annotated[int, pydantic.Field(ge=2), Limit(1024)] = 5
    learning_rate: PositiveFloat = 5e-5

    def ignored_fields(self) -> Ignored:
        cause, remedy = "there is no self-critical stage", "set self_critical.steps"
        return ignored_if(not self.steps, "samples learning_rate", cause, remedy)


class DecodeSettings(Group):
    beam_size: Annotated[PositiveInt, Limit(MOST_BEAMS)] = 1
    max_length: PositiveInt = 50
    length_penalty: NonNegativeFloat = 0.0
    consensus: Annotated[NonNegativeInt, Limit(4096)] = 0
    temperature: PositiveFloat = 0.7
    batch_size: PositiveInt = 32
    window: NonNegativeFloat = 5.0
    longest_event: Annotated[float, pydantic.Field(ge=1), Limit(600)] = 30.0
    frame_folders: bool = False

    def ignored_fields(self) -> Ignored:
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
    data: int = -1
    fsdp: int = 1
    tensor: int = 1


class Settings(Group):
    seed: Annotated[NonNegativeInt, Limit(2**63 - 1)] = 0
    revision: NonNegativeInt = 0
    cache_dir: str = "~/.cache/capera_jax"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    data: DataSettings = DataSettings()
    encoder: EncoderSettings = EncoderSettings()
    temporal: TemporalSettings = TemporalSettings()
    decoder: DecoderSettings = DecoderSettings()
    localiser: LocaliserSettings = LocaliserSettings()
    train: TrainSettings = TrainSettings()
    self_critical: SelfCriticalSettings = SelfCriticalSettings()
    decode: DecodeSettings = DecodeSettings()
    mesh: MeshSettings = MeshSettings()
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
    def _agree(self) -> Self:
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


def adjustable() -> tuple[str, ...]:
    """Returns the families' fields that may change after training has begun."""
    groups = ((name, group) for name, group in Settings() if isinstance(group, FamilyOptions))
    return tuple(f"{name}.{field}" for name, group in groups for field in group.adjustable)
