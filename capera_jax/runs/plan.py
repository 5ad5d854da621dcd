"""The `plan` command: compiles the real step for simulated devices, and allocates no model."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from capera_jax import build
from capera_jax.annotations.records import Event
from capera_jax.data.batches import TrainingBatches
from capera_jax.data.layouts import Clips, Item, Layout, Videos
from capera_jax.data.packing import Batch
from capera_jax.sharding import Share, batch_shards, by_rows, make_mesh, shardings
from capera_jax.text.vocabulary import WORDS
from capera_jax.training.state import Initialiser
from capera_jax.training.step import Objective, State, cross_entropy, make_step

# No data is read. These stand for it, at about CapERA's and ActivityNet's averages.
CAPTION_TOKENS, WORD_PIECES, EVENTS, EVENT_STEPS = 14, 10_000, 4, 135
COLLECTIVES = "all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute"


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


def plan(config: ConfigDict) -> Plan:
    """For all devices of this process, which the caller has simulated."""
    config, mesh = build.resolved(config), make_mesh(**config.mesh)
    words = config.decoder.tokenizer == WORDS or config.decoder.trim_vocabulary
    model = build.model(config, WORD_PIECES if words else len(build.vocabulary(config, [])))
    step, state, batch = abstract_step(config, model, mesh)
    compiled = step.lower(state, batch).compile()
    return Plan(
        mesh=dict(mesh.shape),
        batch_size=config.train.batch_size,
        whole_state=sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state)),
        state=_on_one_device(state),
        batch=_on_one_device(batch),
        working=compiled.memory_analysis().temp_size_in_bytes,
        traffic=traffic(compiled.as_text()),
    )


def abstract_step(
    config: ConfigDict, model: nn.Module, mesh: Mesh, objective: Objective = cross_entropy
) -> tuple[Any, State, Batch]:
    """The jitted step that training takes, and the shapes and shardings of its arguments."""
    optimizer = build.recipe(config, config.train.batch_size).optimizer()
    smallest = build.smallest_batch(config, None)
    state = Initialiser(model, smallest, optimizer, config.seed, mesh).abstract

    shards = batch_shards(mesh)
    tokens = {"": [0] * (1 + min(CAPTION_TOKENS, config.decoder.max_tokens))}
    one_shard = TrainingBatches(
        _stand_in(config, smallest), tokens, build.batching(config, Share(shards, (0,)))
    )(0)
    batch = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(
            (len(x), shards * x.shape[1], *x.shape[2:]), x.dtype, sharding=by_rows(mesh, 1)
        ),
        one_shard,
    )
    objective = build.objective(config, objective)
    return make_step(model, optimizer, config.seed, shardings(state), objective), state, batch


def _stand_in(config: ConfigDict, smallest: Batch) -> Layout:
    if not config.memory.enabled:
        clip = Item(0, (Event(0, 1, ("",) * config.train.captions),))
        return Clips([clip], lambda item: smallest.inputs[0])
    video = Item(0, (Event(0, 1, ("",)),) * EVENTS, (range(EVENT_STEPS),) * EVENTS)
    rows = np.zeros((EVENT_STEPS, smallest.inputs.features.shape[-1]), np.float32)
    return Videos([video], lambda item: rows, rows.shape[1], config.memory.videos_per_lane)


def _on_one_device(tree: Any) -> int:
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)


def traffic(hlo: str) -> dict[str, int]:
    """The bytes that each kind of collective delivers. A loop of unknown length counts once."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%([\w.-]+) .*\{\n((?:.+\n)*?)\}", hlo, re.MULTILINE))

    def visit(name: str) -> Counter[str]:
        found: Counter[str] = Counter()
        for line in bodies[name].splitlines():
            if match := re.search(rf" = (.*?) ({COLLECTIVES})(?:-done)?\(", line):
                for bits, shape in re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", match[1]):
                    count = math.prod(int(size) for size in shape.split(",") if size)
                    found[match[2]] += count * int(bits or 8) // 8
            elif match := re.search(
                r" while\(.*body=%([\w.-]+)| call\(.*to_apply=%([\w.-]+)", line
            ):
                trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
                for kind, size in visit(match[1] or match[2]).items():
                    found[kind] += size * (int(trips[1]) if trips else 1)
        return found

    return dict(visit(re.findall(r"^ENTRY %([\w.-]+)", hlo, re.MULTILINE)[0]))
