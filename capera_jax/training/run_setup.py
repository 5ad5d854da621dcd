"""Turns a config and a folder into a run that is ready to train, for `train` and `sweep` alike.

This is the only place that decides whether a run is new or resumed.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from capera_jax import families
from capera_jax.config.config_files import Config
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import Overrides, flat_fields, flat_overrides, with_overrides
from capera_jax.config.settings import Ignored, Settings, ignored_if
from capera_jax.data.datasets import Dataset
from capera_jax.data.preparation import open_experiment
from capera_jax.families.family import Family
from capera_jax.families.resolving import with_commit
from capera_jax.families.user_fields import UserFields, refuse_fields
from capera_jax.inference.model_folder import ModelFolder, StoredConfig
from capera_jax.parallel import hosts
from capera_jax.text.vocabulary import WORDS
from capera_jax.training.caption_lengths import with_fitted_lengths
from capera_jax.training.resuming import check_folder, kept_values, resumed_settings
from capera_jax.training.run_folder import RunFolder
from capera_jax.weights.hub import is_hub_id
from capera_jax.weights.tensors import RANDOM, TOKENIZER

# A DNC's weights suit only the values of these fields that they were trained with.
DNC_STRUCTURE = (
    "memory.event_steps",
    "memory.normalise",
    "memory.normalise_reads",
    "decoder.feed_context",
)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSetup:
    """The settings and the folder of one run, before its data and weights are opened."""

    folder: RunFolder
    user: UserFields
    begun: StoredConfig | None  # What the run has stored, or None if it is new.
    own_to_row: Collection[str]  # The fields that a sweep sets for this row alone.
    kept: Mapping[str, Any]  # The values that a resumed run keeps, where today's recipe differs.

    @classmethod
    def of(
        cls, config: Config, overrides: Overrides, folder: RunFolder, row: Overrides = None
    ) -> Self:
        """Reads a config with the fields of any sweep's `row`, and checks that the folder suits."""
        hosts.on_leader(folder.refuse_foreign_files)
        begun = folder.read() if hosts.on_leader(folder.has_begun) else None
        user = UserFields.of(config, overrides, row, begun.settings if begun else None)
        kept = kept_values(user, begun) if begun else {}
        settings = resumed_settings(user, begun, kept) if begun else new_run_settings(user)
        hosts.on_leader(lambda: check_folder(folder, settings, None))
        own_to_row = [name for name in flat_overrides(row) if name in user.written]
        return cls(folder, replace(user, settings=settings), begun, own_to_row, kept)

    def keeping(self, values: Mapping[str, Any]) -> Self:
        """Gives a new run the values that another run has kept, unless the user chose otherwise."""
        taken = {name: value for name, value in values.items() if name not in self.user.chosen}
        if self.begun or not taken:
            return self
        return replace(self, user=replace(self.user, settings=with_overrides(self.settings, taken)))

    @property
    def settings(self) -> Settings:
        """The settings that the run is to have, but for those that its data and weights decide."""
        return self.user.settings

    def open(self) -> tuple[Family, Dataset]:
        """Opens the data and the weights. A resumed run gets the hub commits that it began with."""
        if self.begun:
            recorded = self.begun.provenance
        else:  # A new run takes only the commits of any model that it starts from.
            earlier = _earlier_model(self.settings)
            recorded = Provenance(commits=earlier.provenance.commits if earlier else {})
        family, dataset = open_experiment(self.settings, recorded)
        provenance = family.components.provenance
        provenance = replace(provenance, recipe=self.user.recipe, chosen=list(self.user.chosen))
        return families.choose(family.settings, provenance), dataset

    def completed(self, family: Family, dataset: Dataset) -> Family:
        """Adds to an opened family what a run decides only once, when it begins."""
        settings, provenance = family.settings, family.components.provenance
        if self.begun:
            # The model must go on seeing frames that are resized as those that it has learnt from.
            provenance = replace(provenance, resample=self.begun.provenance.resample)
            return families.choose(settings, provenance)
        if (tokenizer := family.vocabulary_spec().tokenizer) != WORDS:
            provenance = with_commit(provenance, tokenizer, TOKENIZER)
        if not settings.train.start_from:
            provenance = with_commit(provenance, settings.decoder.weights)
        return families.choose(with_fitted_lengths(family, dataset, self.user.chosen), provenance)


def open_checked(setups: Sequence[RunSetup]) -> list[tuple[Family, Dataset]]:
    """Opens one run or each row of a sweep, and refuses the user's fields that have no effect."""
    for setup in setups:
        families.choose(setup.settings).encoder()  # A mistake in the sizes shows before any work.
    _refuse_ignored(setups, [setup.user.ignored() for setup in setups])
    opened = [setup.open() for setup in setups]
    ignored = []
    for setup, (family, dataset) in zip(setups, opened, strict=True):
        wants_val = "train.patience" in (*setup.user.overridden, *setup.user.written)
        lacks_val = wants_val and not dataset.splits["val"].examples
        patience = ignored_if(lacks_val, "train.patience", "this data has no val split")
        ignored.append(patience | setup.user.ignored(family.components.provenance))
    _refuse_ignored(setups, ignored)
    return opened


def _refuse_ignored(setups: Sequence[RunSetup], by_row: Sequence[Ignored]) -> None:
    """A field that all the rows of a sweep share is refused only if none of them reads it."""
    for setup, ignored in zip(setups, by_row, strict=True):
        unread = {name for name in ignored if all(name in other for other in by_row)}
        refused = unread.union(setup.own_to_row)
        refuse_fields({name: reason for name, reason in ignored.items() if name in refused})


def _earlier_model(settings: Settings) -> StoredConfig | None:
    """Returns what train.start_from has stored. A folder without a model is refused later."""
    folder = ModelFolder(settings.train.start_from)
    return folder.read() if settings.train.start_from and folder.record.exists() else None


def new_run_settings(user: UserFields) -> Settings:
    """Returns the user's settings, with what they must keep of any model that the run starts from.

    That matters only if the recipe differs from the one that the model was trained with.
    """
    if not (earlier := _earlier_model(user.settings)):
        return user.settings
    kept = _kept_backbone(user, earlier) | _kept_structure(user, earlier.settings)
    if not kept:
        return user.settings
    listed = ", ".join(f"{name}={value}" for name, value in kept.items())
    log.info("This run keeps %s of the model that it starts from.", listed)
    return with_overrides(user.settings, kept)


def _kept_structure(user: UserFields, earlier: Settings) -> dict[str, Any]:
    if not (earlier.memory.enabled and user.settings.memory.enabled):
        return {}
    then, now = flat_fields(earlier), flat_fields(user.settings)
    return {n: then[n] for n in DNC_STRUCTURE if then[n] != now[n] and n not in user.chosen}


def _kept_backbone(user: UserFields, earlier: StoredConfig) -> dict[str, Any]:
    if earlier.provenance.recipe not in (None, user.recipe):
        return {}
    then, now = earlier.settings.encoder, user.settings.encoder
    is_chosen = "encoder.weights" in (*user.chosen, *earlier.provenance.chosen)
    is_on_hub = then.weights != RANDOM and is_hub_id(then.weights)
    if is_chosen or not is_on_hub or then.name != now.name or then.weights == now.weights:
        return {}
    return {"encoder.weights": then.weights}
