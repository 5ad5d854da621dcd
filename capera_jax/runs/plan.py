"""The `plan` command: compiles the real step for simulated devices, and allocates no model."""

import math
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
from jax.sharding import Mesh

from capera_jax import families
from capera_jax.data.batches import training_batches
from capera_jax.data.packing import Batch
from capera_jax.families.family import Family
from capera_jax.families.parts import Provenance
from capera_jax.runs.config import Overrides, read_settings
from capera_jax.runs.config_files import Config
from capera_jax.runs.ignored_fields import UserFields
from capera_jax.runs.preparation import with_stated_sizes
from capera_jax.runs.stages import batching, recipe
from capera_jax.sharding import Share, batch_shards, by_rows, make_mesh, shardings
from capera_jax.text.vocabulary import WORDS
from capera_jax.training.hlo import traffic
from capera_jax.training.state import Initialiser
from capera_jax.training.step import Objective, State, cross_entropy, make_step

CAPTION_TOKENS, WORD_PIECES = 14, 10_000  # No data is read. These stand for it.


@dataclass(frozen=True)
class Plan:
    """In bytes, for one device."""

    mesh: dict[str, int]
    batch_size: int
    whole_state: int
    state: int
    batch: int
    working: int
    traffic: dict[str, int]

    def __str__(self) -> str:
        def line(name: str, size: int) -> str:
            return f"  {name:<32}{size / 1e9:>9.3f} GB"

        mesh = " x ".join(f"{axis} {size}" for axis, size in self.mesh.items())
        return "\n".join(
            [
                f"Computed, not measured: {mesh}, with a batch of {self.batch_size:,}.",
                "Memory on each device",
                line(f"state, of {self.whole_state / 1e9:.3f} GB in all", self.state),
                line("batch", self.batch),
                line("gradients and activations", self.working),
                line("total", self.state + self.batch + self.working),
                "Results of collectives on each device, in each step",
                *(line(kind, size) for kind, size in sorted(self.traffic.items())),
                line("total", sum(self.traffic.values())),
            ]
        )


def plan(config: Config, overrides: Overrides = None) -> Plan:
    """For all devices of this process, which the caller has simulated."""
    UserFields.of(config, overrides).refuse_ignored(Provenance())
    settings = with_stated_sizes(read_settings(config, overrides))
    family, mesh = families.choose(settings), make_mesh(**dict(settings.mesh))
    spec = family.vocabulary_spec()
    from_data = spec.tokenizer == WORDS or spec.trim
    vocabulary = range(WORD_PIECES) if from_data else family.vocabulary(spec.make([]))
    step, state, batch = abstract_step(family, family.whole_model(vocabulary), mesh)
    compiled = step.lower(state, batch).compile()
    return Plan(
        mesh=dict(mesh.shape),
        batch_size=settings.train.batch_size,
        whole_state=sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state)),
        state=_on_one_device(state),
        batch=_on_one_device(batch),
        working=compiled.memory_analysis().temp_size_in_bytes,
        traffic=traffic(compiled.as_text()),
    )


def abstract_step(
    family: Family, model: nn.Module, mesh: Mesh, objective: Objective = cross_entropy
) -> tuple[Any, State, Batch]:
    """The jitted step that training takes, and the shapes and shardings of its arguments."""
    settings, shards = family.settings, batch_shards(mesh)
    optimizer = recipe(settings, settings.train.batch_size).optimizer()
    state = Initialiser(model, family.blank_batch(), optimizer, settings.seed, mesh).abstract
    step = make_step(model, optimizer, settings.seed, shardings(state), family.objective(objective))

    def on_all_shards(one: Any) -> jax.ShapeDtypeStruct:
        parts, rows, *rest = one.shape
        shape = (parts, shards * rows, *rest)
        return jax.ShapeDtypeStruct(shape, one.dtype, sharding=by_rows(mesh, 1))

    tokens = {"": [0] * (1 + min(CAPTION_TOKENS, settings.decoder.max_tokens))}
    sizes = batching(family, Share(shards, (0,)))
    batches = training_batches(family.blank_layout(), tokens, sizes, family.parts.blank_videos())
    return step, state, jax.tree.map(on_all_shards, batches[0])


def _on_one_device(tree: Any) -> int:
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)
