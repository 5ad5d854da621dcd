"""The programs that a config runs on its devices, lowered for an accelerator that is not here."""

import functools
import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from capera_jax import devices, families
from capera_jax.decoding.search import beam_search, sample
from capera_jax.families.parts import Provenance
from capera_jax.fsdp import gathered_on_read
from capera_jax.runs.assembly import make_search
from capera_jax.runs.config import overridden, read_settings
from capera_jax.runs.config_files import CONFIGS
from capera_jax.runs.plan import WORD_PIECES, abstract_step
from capera_jax.runs.preparation import with_stated_sizes
from capera_jax.sharding import BATCH_AXES, by_rows, make_mesh, replicated, shardings
from capera_jax.text.vocabulary import WORDS, Vocabulary, word_vocabulary
from capera_jax.training.gpus import GPUS, compile_without_gpu
from capera_jax.training.self_critical import Reward, SelfCritical
from capera_jax.training.step import cross_entropy
from tests.accelerators import pretend
from tests.smolvlm_files import TEXT, byte_tokenizer, write_description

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
CAPTIONS, CLIPS = 7_365, 32
TUNED = {"encoder.frozen": False, "data.augment": True}
# Every packaged config, then the options that change a program's structure.
RECIPES = {path.stem: (path.stem, {}) for path in sorted(CONFIGS.glob("*.py"))} | {
    "accumulated": ("timesformer", TUNED | {"train.accumulate": 2, "train.remat": False}),
    "siglip_tuned": ("siglip", TUNED | {"encoder.centre": False}),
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


def described_without_the_hub(settings):
    with tempfile.TemporaryDirectory() as folder:
        write_description(Path(folder), smolvlm_config(*SMOLVLM[settings.encoder.weights]))
        family = families.choose(
            with_stated_sizes(overridden(settings, {"encoder.weights": folder}))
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
    def __init__(self, recipe: str, target: Target):
        name, fields = RECIPES[recipe]
        self.config, self.target = read_settings(name, fields | {"dtype": "bfloat16"}), target
        if self.config.vlm.enabled:
            family = described_without_the_hub(self.config)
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
        step, self.state, self.batch = abstract_step(family, self.model, target.mesh, objective)
        self.step = lower(step, target, self.state, self.batch)

    @property
    def backbone(self):
        frozen = families.choose(
            overridden(self.config, {"encoder.frozen": True, "data.augment": False})
        )
        return frozen_forward_pass(frozen.parts.backbone, self.config.data.frames, self.target)

    @functools.cached_property
    def search(self):
        """From the encoder's inputs to captions."""
        find, stored = sample if self._search.samples else beam_search, self.state.variables

        def describe(variables, inputs):
            variables = gathered_on_read(variables, shardings(stored))
            contexts, _ = self.model.apply(variables, inputs, None, method="encode")
            return find(self.model, self._search, variables, contexts)

        inputs = jax.tree.map(self._one_part, self.batch.inputs)
        return lower(jax.jit(describe), self.target, stored, inputs)

    @functools.cached_property
    def rates(self):
        """The localiser's pass at inference."""
        timelines = jax.tree.map(self._one_part, self.batch.timelines)
        rates = jax.jit(functools.partial(self.model.apply, method="rates"))
        return lower(rates, self.target, self.state.variables, timelines)

    @property
    def all(self):
        return (
            self.step,
            self.backbone,
            self.search,
            *([self.rates] if self.model.localiser else []),
        )

    def _one_part(self, x):
        return jax.ShapeDtypeStruct(x.shape[1:], x.dtype, sharding=by_rows(self.target.mesh))


@functools.cache
def frozen_forward_pass(module, frames, target):
    shape = (CLIPS, frames, module.image_size, module.image_size, 3)
    clips = jax.ShapeDtypeStruct(shape, jnp.uint8, sharding=by_rows(target.mesh))
    variables = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated(target.mesh)),
        variable_shapes(module, shape),
    )
    return lower(jax.jit(lambda *inputs: module.apply(*inputs)), target, variables, clips)


@functools.cache
def variable_shapes(module, shape):
    clips = jax.ShapeDtypeStruct(shape, jnp.uint8)
    return nn.unbox(jax.eval_shape(module.init, jax.random.key(0), clips))
