"""The `plan` command: compiles the real step for devices that are not here, and runs nothing."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
from jax.sharding import Mesh

from capera_jax import families
from capera_jax.config.config_files import Config
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import Overrides
from capera_jax.data.batches import training_batches
from capera_jax.data.family_data import blank_layout, blank_localiser_videos
from capera_jax.families.family import Family
from capera_jax.families.resolving import with_stated_sizes
from capera_jax.families.user_fields import UserFields
from capera_jax.models.caption_model import Batch
from capera_jax.nn.variables import TrainState
from capera_jax.parallel.devices import tracing_for
from capera_jax.parallel.sharding import (
    HostShard,
    batch_sharding,
    batch_shards,
    make_mesh,
    nbytes,
    nbytes_on_one_device,
    shardings,
)
from capera_jax.text.vocabulary import WORDS
from capera_jax.training.gpus import Gpu, compile_without_gpu
from capera_jax.training.hlo import instructions, traffic
from capera_jax.training.stages import batching, family_objective, recipe
from capera_jax.training.state import Initialiser
from capera_jax.training.step import Objective, cross_entropy, make_step

CAPTION_TOKENS, WORD_PIECES = 14, 10_000  # These are assumed, since no data is read.
GB = 1e9
DEFAULT_MEMORY_SHARE = 0.75  # JAX reserves this share of a GPU's memory by default.


@dataclass(frozen=True)
class Plan:
    """The memory and traffic of a training step, in bytes, for one device."""

    gpu: Gpu | None  # None stands for simulated CPU devices.
    mesh: dict[str, int]
    batch_size: int
    whole_state: int
    state: int
    batch: int
    working: int
    traffic: dict[str, int]

    @property
    def total(self) -> int:
        """The memory that the step needs on one device."""
        return self.state + self.batch + self.working

    def as_dict(self) -> dict[str, Any]:
        """Returns what `--format=json` prints, with sizes in GB."""
        sizes = ("whole_state", "state", "batch", "working", "total")
        return {
            "device": self.gpu.name if self.gpu else "cpu",
            "device_gb": self.gpu.memory / GB if self.gpu else None,
            "mesh": self.mesh,
            "batch_size": self.batch_size,
            **{f"{name}_gb": getattr(self, name) / GB for name in sizes},
            "traffic_gb": {kind: size / GB for kind, size in sorted(self.traffic.items())},
        }

    def __str__(self) -> str:
        def line(name: str, size: int) -> str:
            return f"  {name:<32}{size / GB:>9.3f} GB"

        mesh = " x ".join(f"{axis} {size}" for axis, size in self.mesh.items())
        device = f"the {self.gpu.name}" if self.gpu else "CPUs"
        lines = [
            f"Compiled for {device}, not measured: {mesh}, with a batch of {self.batch_size:,}.",
            "Memory on each device",
            line(f"state, of {self.whole_state / GB:.3f} GB in all", self.state),
            line("batch", self.batch),
            line("gradients and activations", self.working),
            line("total", self.total),
            "Results of collectives on each device, in each step",
            *(line(kind, size) for kind, size in sorted(self.traffic.items())),
            line("total", sum(self.traffic.values())),
        ]
        return "\n".join([*lines, self._whether_it_fits(self.gpu)] if self.gpu else lines)

    def _whether_it_fits(self, gpu: Gpu) -> str:
        taken = gpu.memory * DEFAULT_MEMORY_SHARE
        room = f"the {taken / GB:.1f} GB that JAX takes by default, of {gpu.memory / GB:.1f} GB"
        if self.total <= taken:
            return f"The step fits in {room}."
        return (
            f"The step does not fit in {room}.\nUse more devices, or raise train.accumulate to "
            "shrink the activations, or mesh.fsdp to shrink the state."
        )


def plan(config: Config, overrides: Overrides, count: int, gpu: Gpu | None = None) -> Plan:
    """Plans for `count` of these GPUs, or else for the CPU devices of this process."""
    user = UserFields.of(config, overrides)
    user.refuse_ignored(Provenance())
    devices = gpu.devices(count) if gpu else jax.devices()
    settings = with_stated_sizes(user.settings)
    mesh = make_mesh(**dict(settings.mesh), devices=devices)
    with tracing_for(devices[0]):
        family = families.choose(settings)
        spec = family.vocabulary_spec()
        from_data = spec.tokenizer == WORDS or spec.trim
        vocabulary = range(WORD_PIECES) if from_data else family.vocabulary(spec.make([]))
        step, state, batch = abstract_step(family, family.whole_model(vocabulary), mesh)
        lowered = step.lower(state, batch)
    compiled = compile_without_gpu(lowered) if gpu else lowered.compile()
    memory: Any = compiled.memory_analysis()
    return Plan(
        gpu=gpu,
        mesh=dict(mesh.shape),
        batch_size=settings.train.batch_size,
        whole_state=nbytes(state),
        state=nbytes_on_one_device(state),
        batch=nbytes_on_one_device(batch),
        working=memory.temp_size_in_bytes,
        traffic=traffic(instructions(compiled.as_text() or "")),
    )


def abstract_step(
    family: Family, model: nn.Module, mesh: Mesh, objective: Objective = cross_entropy
) -> tuple[Any, TrainState, Batch]:
    """Returns the jitted training step, and the shapes and shardings of its arguments."""
    settings, shards = family.settings, batch_shards(mesh)
    optimizer = recipe(settings, settings.train.batch_size).optimizer()
    state = Initialiser(model, family.blank_batch(), optimizer, settings.seed, mesh).abstract
    step = make_step(
        model, optimizer, settings.seed, shardings(state), family_objective(family, objective)
    )

    def on_all_shards(one: Any) -> jax.ShapeDtypeStruct:
        parts, rows, *rest = one.shape
        shape = (parts, shards * rows, *rest)
        return jax.ShapeDtypeStruct(shape, one.dtype, sharding=batch_sharding(mesh, 1))

    tokens = {"": [0] * (1 + min(CAPTION_TOKENS, settings.decoder.max_tokens))}
    sizes = batching(family, HostShard(shards, (0,)))
    batches = training_batches(blank_layout(family), tokens, sizes, blank_localiser_videos(family))
    return step, state, jax.tree.map(on_all_shards, batches[0])
