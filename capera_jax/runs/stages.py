"""A run's stages: cross-entropy, and then perhaps self-critical training."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from ml_collections import ConfigDict

from capera_jax import build, hosts
from capera_jax.data.batches import Tokenized
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Item
from capera_jax.data.packing import Tokens
from capera_jax.derived import Derived
from capera_jax.errors import InputError
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.training.self_critical import Reward, SelfCritical
from capera_jax.training.step import Objective, Recipe, cross_entropy


@dataclass(frozen=True)
class Stage:
    """A later stage begins from the best checkpoint so far, with a new optimizer."""

    name: str
    first: int  # The step that it counts on from, even if the stage before stopped early.
    recipe: Recipe
    objective: Objective = cross_entropy

    @property
    def last(self) -> int:
        return self.first + self.recipe.steps


def plan_stages(
    config: ConfigDict,
    dataset: Dataset,
    items: Sequence[Item],
    vocabulary: Vocabulary,
    tokens: Tokenized,
) -> list[Stage]:
    recipe, fields = build.recipe(config, len(items)), config.self_critical
    stages = [Stage("training", 0, recipe)]
    if fields.steps:
        events = ([tokens[c] for c in e.captions] for item in items for e in item.events)
        left_out = dataset.left_out["train"]
        affects = vocabulary.digest, config.decoder.max_tokens, config.text_only.enabled, left_out
        reward = hosts.leader_first(lambda: _reward(events, dataset.derived, affects))
        search = replace(build.search(config, vocabulary), samples=fields.samples, temperature=1.0)
        slower = fields.learning_rate / recipe.learning_rate
        second = replace(
            recipe,
            steps=fields.steps,
            learning_rate=fields.learning_rate,
            backbone_learning_rate=recipe.backbone_learning_rate * slower,
        )
        stages.append(Stage("self-critical", recipe.steps, second, SelfCritical(reward, search)))
    return stages


def _reward(events: Iterable[Sequence[Tokens]], derived: Derived, affects: Any) -> Reward:
    def make() -> pa.Table:
        reward = Reward.of(events)
        return pa.table(vars(reward) | {"rarest": np.full(len(reward.hashes), reward.rarest)})

    hashes, weights, rarest = map(np.asarray, derived.table("reward", make, affects).columns)
    return Reward(hashes, weights, float(rarest[0]))


def check_schedule(before: ConfigDict, now: ConfigDict, items: int, step: int) -> None:
    """Refuses a schedule that would not have led to the step that the run is at."""
    old, new = (build.recipe(config, items).steps for config in (before, now))
    settings = [(c.self_critical.samples, c.self_critical.learning_rate) for c in (before, now)]
    if step > old and (old != new or settings[0] != settings[1]):
        raise InputError(
            f"This run's self-critical stage began at step {old:,}, so only self_critical.steps "
            "can still change its schedule.\nSet the other fields back, or use another --workdir."
        )
    if step > (end := new + (now.self_critical.steps if step > old else 0)):
        raise InputError(
            f"This run is at step {step:,}, past the {end:,} that the config now asks for.\n"
            "Lengthen the schedule, or choose another --workdir."
        )
