"""The programs that a config runs, at full size, for an accelerator that is not here."""

import functools
import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from capera_jax import families
from capera_jax.config.config_files import CONFIGS
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import read_settings, with_overrides
from capera_jax.decoding import chat
from capera_jax.families.resolving import with_stated_sizes
from capera_jax.inference.localising import EventLocaliser
from capera_jax.inference.model import make_search
from capera_jax.inference.predictor import Predictor
from capera_jax.models.frozen import ONE_SHAPE, FrozenBackbone
from capera_jax.models.llama.decoders import ChatDecoder
from capera_jax.nn.variables import FROZEN, TrainState
from capera_jax.parallel import devices
from capera_jax.parallel.sharding import (
    BATCH_AXES,
    batch_sharding,
    batch_shards,
    make_mesh,
    place,
    replicated,
)
from capera_jax.text.vocabulary import WORDS, Vocabulary, word_vocabulary
from capera_jax.training.gpus import GPUS, compile_without_gpu
from capera_jax.training.hlo import instructions
from capera_jax.training.plan import WORD_PIECES, abstract_step
from capera_jax.training.self_critical import Reward, SelfCritical
from capera_jax.training.step import cross_entropy
from tests.support.accelerators import pretend
from tests.support.smolvlm_files import TEXT, byte_tokenizer, write_description

PIECES = {
    WORDS: WORD_PIECES,
    "google-bert/bert-base-uncased": 30_522,
    "openai-community/gpt2": 50_257,
}
VOCABULARY = word_vocabulary(["a field seen from above"])  # A search takes only its markers.
BASE_TOWER = (768, 12, 12, 3072, 512, 16)
SMOLVLM = {
    "HuggingFaceTB/SmolVLM2-256M-Video-Instruct": ((576, 30, 9, 1536, 3), BASE_TOWER, 4),
    "HuggingFaceTB/SmolVLM2-500M-Video-Instruct": ((960, 32, 15, 2560, 5), BASE_TOWER, 4),
    "HuggingFaceTB/SmolVLM2-2.2B-Instruct": (
        (2048, 24, 32, 8192, 32),
        (1152, 27, 16, 4304, 384, 14),
        3,
    ),
}
BYTES = Vocabulary(byte_tokenizer())  # Its prompts are longer than the real ones.
CAPTIONS = 7_365
TUNED = {"encoder.frozen": False, "data.augment": True}
# Every packaged config, then the options that change a program's structure.
RECIPES = {path.stem: (path.stem, {}) for path in sorted(CONFIGS.glob("*.py"))} | {
    "siglip_tuned": (
        "siglip",
        TUNED | {"encoder.centre": False, "train.accumulate": 2, "train.remat": False},
    ),
    "dnc_packed_rows": ("dnc_packed", {"memory.event_steps": 0}),
    "smolvlm_pod_accumulated": ("smolvlm_pod", {"train.accumulate": 8}),
    "self_critical": ("timesformer", {"self_critical.steps": 1, "decode.beam_size": 4}),
}


@dataclass(frozen=True)
class Target:
    """A mesh of data x fsdp x tensor, of TPUs or of one of the `GPUS`."""

    device: str
    sizes: tuple[int, int, int] = (1, 1, 1)

    def __str__(self):
        return f"{self.device}-{'x'.join(map(str, self.sizes))}"

    @property
    def platform(self):
        return "cuda" if self.device in GPUS else self.device

    @property
    def mesh(self):
        if self.device in GPUS:
            return gpu_mesh(self.device, self.sizes)
        # Nothing is compiled, so one CPU can stand in every place.
        return Mesh(np.full(self.sizes, jax.devices()[0]), (*BATCH_AXES, "tensor"))

    def tracing(self):
        if self.device in GPUS:
            return devices.tracing_for(self.mesh.devices.flat[0])
        return pretend(self.platform)


@functools.cache
def gpu_mesh(name, sizes):
    return make_mesh(*sizes, GPUS[name].devices(math.prod(sizes)))


@dataclass(frozen=True)
class Program:
    jaxpr: object
    lowered: jax.stages.Lowered

    @functools.cached_property
    def compiled(self):
        return compile_without_gpu(self.lowered)

    @functools.cached_property
    def hlo(self):
        return self.compiled.as_text()

    @functools.cached_property
    def instructions(self):
        return instructions(self.hlo)

    @functools.cached_property
    def _operations(self):
        def walk(operation):
            yield operation.operation
            for region in operation.regions:
                for block in region:
                    for inner in block:
                        yield from walk(inner)

        return list(walk(self.lowered.compiler_ir().operation))

    def operations(self, *names):
        return [operation for operation in self._operations if operation.name in names]

    @property
    def calls(self):
        """Each custom call, after the name of what it calls."""
        calls = self.operations("stablehlo.custom_call")
        return [(call.attributes["call_target_name"].value, call) for call in calls]


def lower(jitted, target, *arguments):
    with target.tracing():
        traced = jitted.trace(*arguments)
    return Program(traced.jaxpr, traced.lower(lowering_platforms=(target.platform,)))


def described_without_the_hub(settings, trained):
    with tempfile.TemporaryDirectory() as folder:
        write_description(Path(folder), smolvlm_config(*SMOLVLM[settings.encoder.weights]))
        family = families.choose(
            with_stated_sizes(with_overrides(settings, {"encoder.weights": folder})),
            Provenance(trained=trained),
        )
        family.decoder_sizes()  # They are kept once read.
    return family


def smolvlm_config(language, tower, shuffle):
    shared = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
    text = dict(zip((*shared, "num_key_value_heads"), language, strict=True))
    return {
        "model_type": "smolvlm",
        "scale_factor": shuffle,
        "text_config": TEXT | text | {"vocab_size": 49_280, "max_position_embeddings": 8192},
        "vision_config": dict(zip((*shared, "image_size", "patch_size"), tower, strict=True)),
    }


class Programs:
    """Each is the jitted function that the product calls, with arguments of the real shapes."""

    def __init__(self, recipe: str, target: Target, trained: bool = True):
        name, fields = RECIPES[recipe]
        self.config, self.target = read_settings(name, fields | {"dtype": "bfloat16"}), target
        if self.config.vlm.enabled:
            family = described_without_the_hub(self.config, trained)
            self.config, vocabulary = family.settings, family.vocabulary(BYTES)
        else:
            family = families.choose(self.config, Provenance(captions=CAPTIONS))
            vocabulary = range(PIECES[self.config.decoder.tokenizer])
        self.model = family.whole_model(vocabulary)
        self._search = make_search(self.config.decode, VOCABULARY)
        objective = cross_entropy
        if self.config.self_critical.steps:
            search = replace(self._search, samples=self.config.self_critical.samples)
            objective = SelfCritical(Reward.of([[[1, 3, 2]], [[1, 4, 2]]]), search)
        if trained:
            self._step, self.state, self.batch = abstract_step(
                family, self.model, target.mesh, objective
            )
        else:  # It has no parameters, and so no step.
            one = family.blank_batch()
            init = functools.partial(self.model.init, jax.random.key(0), method="all_parts")
            self.state = TrainState(None, place(jax.eval_shape(init, *one), target.mesh), None)
            shape = (1, batch_shards(target.mesh), *one.inputs.shape[1:])
            self.batch = one._replace(inputs=jax.ShapeDtypeStruct(shape, one.inputs.dtype))
        self._predictor = Predictor(self.model, VOCABULARY, self._search, target.mesh, 0, None)
        self._variables = self._predictor._boxed(self.state.variables)

    @functools.cached_property
    def step(self):
        return lower(self._step, self.target, self.state, self.batch)

    @property
    def backbone(self):
        frozen = families.choose(
            with_overrides(self.config, {"encoder.frozen": True, "data.augment": False})
        )
        return frozen_forward_pass(frozen.components.backbone, self.config.data.frames, self.target)

    @functools.cached_property
    def encoder(self):
        """From a batch's inputs to its contexts, as in validation."""
        inputs = jax.tree.map(self._one_part, self.batch.inputs)
        return lower(self._predictor._encode, self.target, self._variables, inputs, None)

    @functools.cached_property
    def search(self):
        """From a batch of `decode.batch_size` contexts to their captions."""
        encoded, _ = self.encoder.lowered.out_info
        shape = (self.config.decode.batch_size, *encoded.shape[1:])
        contexts = jax.ShapeDtypeStruct(
            shape, encoded.dtype, sharding=batch_sharding(self.target.mesh)
        )
        if self._search.samples:
            return lower(
                self._predictor._sample, self.target, self._search, self._variables, contexts
            )
        find = self._predictor._beam_search
        return lower(find, self.target, self._search, self._variables, contexts)

    @functools.cached_property
    def chat(self):
        """The language model alone, as `augment` runs it: 16 prompts that begin alike."""
        rows = batch_sharding(self.target.mesh)
        prompts = jax.ShapeDtypeStruct((16, 256), jnp.int32, sharding=rows)
        variables = {FROZEN: self.state.variables[FROZEN]["decoder"]}
        decoder = ChatDecoder(self.model.decoder.llama, shared=224)
        return lower(chat._greedy, self.target, decoder, self._search, variables, prompts)

    @functools.cached_property
    def localiser(self):
        """Its pass at inference."""
        timelines = jax.tree.map(self._one_part, self.batch.timelines)
        finder = EventLocaliser(self.model, self.target.mesh, 0, self.config.localiser.cells, 1)
        return lower(finder._rates, self.target, self.state.variables, timelines)

    @property
    def all(self):
        localiser = [self.localiser] if self.model.localiser else []
        return self.step, self.backbone, self.encoder, self.search, *localiser

    def _one_part(self, x):
        return jax.ShapeDtypeStruct(x.shape[1:], x.dtype, sharding=batch_sharding(self.target.mesh))


@functools.cache
def frozen_forward_pass(module, frames, target, per_device=ONE_SHAPE):
    """By default with the largest batch that a device gets, that of filling the feature cache."""
    frozen = FrozenBackbone(module, dict)
    clip = np.zeros((frames, module.image_size, module.image_size, 3), np.uint8)
    jitted = frozen._apply
    frozen._apply = mock.Mock(side_effect=lambda _, batch: batch[:, :1, 0, 0])
    with target.tracing():
        next(frozen([clip], per_device))
    rows, *clip_shape = frozen._apply.call_args.args[1].shape
    shape = (rows * batch_shards(target.mesh), *clip_shape)
    clips = jax.ShapeDtypeStruct(shape, jnp.uint8, sharding=batch_sharding(target.mesh))
    variables = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated(target.mesh)),
        variable_shapes(module, (1, *clip_shape)),
    )
    return lower(jitted, target, variables, clips)


@functools.cache
def variable_shapes(module, shape):
    clips = jax.ShapeDtypeStruct(shape, jnp.uint8)
    return nn.unbox(jax.eval_shape(module.init, jax.random.key(0), clips))
