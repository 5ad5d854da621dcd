"""What a run trains on, and in which stages: cross-entropy, then perhaps self-critical training."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np

from capera_jax.config.settings import Settings, TrainSettings
from capera_jax.data.batches import Batching
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Item
from capera_jax.data.tokens import TokenTable, vocabulary_key
from capera_jax.families.family import Family
from capera_jax.families.vlm import VlmFamily
from capera_jax.inference.model import LoadedModel
from capera_jax.parallel import hosts
from capera_jax.parallel.sharding import HostShard
from capera_jax.storage.cache import NamedArrays
from capera_jax.training.augment import Augmented
from capera_jax.training.self_critical import Reward, SelfCritical
from capera_jax.training.step import Objective, Recipe, Stage

log = logging.getLogger(__name__)

LEAST_CHECKPOINTS = 6  # A run that repeats a small set may be at its best early on.
ROW_LENGTH = 32  # Packed captions aim at this many tokens in a row.


def batching(family: Family, share: HostShard) -> Batching:
    """Returns how the training batches are made, for this host's part of them."""
    train = family.settings.train
    return Batching(
        seed=family.settings.seed,
        size=train.batch_size,
        row_length=row_length(family),
        captions=train.captions,
        microbatches=train.accumulate,
        share=share,
        shapes=train.shapes,
    )


def recipe(settings: Settings, items: int) -> Recipe:
    """Returns the first stage's schedule and optimizer, for a training split of so many items."""
    train = settings.train
    in_an_epoch = max(items, train.min_epoch_steps * train.batch_size)
    return Recipe(
        steps=train.steps or math.ceil(train.epochs * in_an_epoch / train.batch_size),
        learning_rate=train.learning_rate,
        backbone_learning_rate=train.backbone_learning_rate,
        warmup_steps=train.warmup_steps,
        cosine=train.schedule == "cosine",
        weight_decay=train.weight_decay,
        clip_norm=train.clip_norm,
    )


def checkpoint_every(settings: Settings, items: int) -> int:
    """Returns the steps between checkpoints, which are fewer if a small set is repeated."""
    every = settings.train.checkpoint_every
    if not _is_stretched(settings.train, items):
        return every
    return min(every, math.ceil(recipe(settings, items).steps / LEAST_CHECKPOINTS))


def _is_stretched(train: TrainSettings, items: int) -> bool:
    return not train.steps and items < train.min_epoch_steps * train.batch_size


def plan_stages(
    loaded: LoadedModel, dataset: Dataset, items: Sequence[Item], tokens: TokenTable
) -> list[Stage]:
    """Returns the cross-entropy stage, followed by any self-critical stage."""
    first, fields = recipe(loaded.settings, len(items)), loaded.settings.self_critical
    if _is_stretched(loaded.settings.train, len(items)):
        log.info(
            f"The training set is small, so train.min_epoch_steps makes {first.steps:,} steps. "
            "Set it to 0 for plain epochs."
        )
    if first.steps <= first.warmup_steps:
        log.warning(
            f"All {first.steps:,} steps lie within the warm-up of {first.warmup_steps:,}, so the "
            "model will learn little. Raise train.steps, or lower train.warmup_steps."
        )
    stages = [Stage("training", 0, first)]
    if fields.steps:
        slower = fields.learning_rate / first.learning_rate
        second = replace(
            first,
            steps=fields.steps,
            learning_rate=fields.learning_rate,
            backbone_learning_rate=first.backbone_learning_rate * slower,
        )
        affects = vocabulary_key(loaded.vocabulary), loaded.settings.decoder.max_tokens
        reward = hosts.leader_first(lambda: _reward(dataset, items, tokens, *affects))
        search = replace(loaded.search, samples=fields.samples, temperature=1.0)
        stages.append(Stage("self-critical", first.steps, second, SelfCritical(reward, search)))
    return stages


def _reward(dataset: Dataset, items: Sequence[Item], tokens: TokenTable, *affects: Any) -> Reward:
    """Returns the self-critical reward, whose n-gram weights are counted once for a data set."""

    def make() -> NamedArrays:
        events = (event for item in items for event in item.events)
        reward = Reward.of([tokens[caption] for caption in event.captions] for event in events)
        return {name: np.asarray(value) for name, value in vars(reward).items()}

    stored = dataset.cache.arrays("reward", make, dataset.left_out["train"], *affects)
    return Reward(stored["hashes"], stored["weights"], float(stored["rarest"]))


def row_length(family: Family) -> int:
    """Returns about how many caption tokens lie in a row. With 0, each event has its own row."""
    if isinstance(family, VlmFamily):
        return 0  # The prefix is most of a row, so an unused slot would be costly.
    return getattr(family.components.decoder_class, "row_length", ROW_LENGTH)


@singledispatch
def family_objective(family: Family, plain: Objective) -> Objective:
    """Returns what a stage minimises, given cross-entropy or the self-critical loss."""
    return Augmented(plain) if family.settings.data.augment else plain
