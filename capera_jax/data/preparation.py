"""Opens the data and the weights that the settings name, for `prepare` and for training."""

from dataclasses import replace
from functools import cache, partial

from capera_jax import families
from capera_jax.annotations.records import SPLITS
from capera_jax.config.config_files import Config
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import Overrides, with_overrides
from capera_jax.config.settings import Settings
from capera_jax.data import prepared_sets
from capera_jax.data.datasets import Dataset
from capera_jax.data.family_data import localiser_videos, split_layout
from capera_jax.data.retry import retry_on_corrupt_cache
from capera_jax.data.sources.formats import DataSpec
from capera_jax.data.sources.listing import SPLIT_RULES
from capera_jax.families.family import OWN_VALIDATION, Family
from capera_jax.families.resolving import with_absolute_paths, with_weights
from capera_jax.families.user_fields import UserFields
from capera_jax.parallel import hosts


@retry_on_corrupt_cache
def prepare(config: Config, overrides: Overrides = None) -> Dataset:
    """Builds the data set and fills the cache of its features or frames."""
    given = UserFields.of(config, overrides)
    user_fields = replace(
        given, settings=_for_checking(given.settings), as_written=_for_checking(given.as_written)
    )
    user_fields.refuse_ignored()
    family, dataset = open_experiment(given.settings)
    user_fields.refuse_ignored(family.components.provenance)
    for split in SPLITS:
        split_layout(family, dataset, split)
        localiser_videos(family, dataset, split)
    return dataset


def open_experiment(
    settings: Settings, recorded: Provenance | None = None
) -> tuple[Family, Dataset]:
    """Opens the data, and then the weights, so that missing data is reported before any download.

    `recorded` is the provenance of an earlier run. Its hub commits and its splits are used again.
    """
    unresolved = families.choose(settings)
    families.choose(_for_checking(settings)).encoder()  # Wrong sizes show before the long work.
    dataset = open_dataset(unresolved, recorded)
    captions = int(dataset.splits["train"].caption_counts.sum())
    provenance = Provenance(
        data_digest=dataset.digest,
        feature_width=dataset.feature_width,
        captions=captions,
        split_rules=dataset.split_rules,
        commits=recorded.commits if recorded else {},
    )
    if dataset.feature_width:
        return families.choose(with_absolute_paths(settings), provenance), dataset
    return with_weights(unresolved, provenance), dataset


def _for_checking(settings: Settings) -> Settings:
    """Fixes the dtype, since "auto" opens the accelerator, which supplied features do not need."""
    return with_overrides(settings, {"dtype": "float32"})


def open_dataset(family: Family, recorded: Provenance | None = None) -> Dataset:
    """Opens the data with the splits that `recorded`, or else the family's own run, was given."""
    data, recorded = family.settings.data, recorded or family.components.provenance
    spec = DataSpec(
        name=data.name,
        source=data.source,
        skip_bad=data.skip_bad,
        validation=data.validation or data.name in OWN_VALIDATION,
        scene=data.scene,
        examples=data.examples,
        fps=data.fps,
        captions_only=not family.opens_training_media,
        earlier_digest=recorded.data_digest if recorded.split_rules < SPLIT_RULES else "",
    )
    open_set = cache(partial(prepared_sets.prepare, spec, family.components.cache_dir))
    key = hosts.on_leader(lambda: open_set().key)
    return open_set() if hosts.is_leader() else open_set(key)
