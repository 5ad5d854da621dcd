"""Opens the data and finds the weights that the settings name: the `prepare` command."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax

from capera_jax import families, files, hosts
from capera_jax.annotations.records import SPLITS
from capera_jax.data import datasets
from capera_jax.data.datasets import Dataset, DataSpec
from capera_jax.families.family import Family
from capera_jax.families.parts import Provenance
from capera_jax.runs.config import SIZES, Overrides, dotted, overridden
from capera_jax.runs.config_files import Config
from capera_jax.runs.ignored_fields import UserFields
from capera_jax.runs.mending import mending_caches
from capera_jax.settings import Settings
from capera_jax.weights.backbones import RANDOM, stated_resample, stated_sizes, weights_digest
from capera_jax.weights.tensors import WEIGHTS, Kind, pinned

log = logging.getLogger(__name__)


@mending_caches
def prepare(config: Config, overrides: Overrides = None) -> Dataset:
    """Builds the data set and fills the cache of its features or frames."""
    user_fields = UserFields.of(config, overrides)
    user_fields.refuse_ignored()
    family, dataset = open_experiment(user_fields.settings)
    user_fields.refuse_ignored(family.parts.provenance)
    for split in SPLITS:
        family.layout(dataset, split)
        family.parts.whole_videos(dataset, split)
    return dataset


def open_experiment(settings: Settings, begun: Provenance | None = None) -> tuple[Family, Dataset]:
    """Opens the data, and then the weights, so that missing data is reported before any download.

    `begun` is what an earlier run recorded. Its hub commits and its splits are used again.
    """
    unresolved = families.choose(settings)
    unresolved.encoder()  # Finds a mistake in the sizes before the long work.
    dataset = open_dataset(unresolved, begun)
    captions = int(dataset.splits["train"].caption_counts.sum())
    provenance = Provenance(
        data_digest=dataset.digest,
        feature_width=dataset.feature_width,
        captions=captions,
        split_rules=dataset.split_rules,
        commits=begun.commits if begun else {},
    )
    if dataset.feature_width:
        return families.choose(with_absolute_paths(settings), provenance), dataset
    return with_weights(unresolved, provenance), dataset


def with_weights(unresolved: Family, provenance: Provenance) -> Family:
    """Fetches the weights, and notes what they are."""
    settings = with_absolute_paths(unresolved.settings)
    provenance = with_commit(provenance, settings.encoder.weights)
    weights = provenance.source(settings.encoder.weights)
    settings = with_stated_sizes(settings, weights)
    if weights == RANDOM:
        log.warning("The backbone has RANDOM weights (encoder.weights), not pretrained ones.")
    family = families.choose(settings, provenance)
    provenance = replace(
        provenance,
        resample=stated_resample(settings.encoder.name, weights),
        decoder_sizes=family.decoder_sizes(),
        weights_digest=weights_digest(family.parts.spec),
    )
    return families.choose(settings, provenance)


def with_commit(provenance: Provenance, source: str, kind: Kind = WEIGHTS) -> Provenance:
    """Records the commit of a hub id that has none yet. All hosts take the leader's."""
    if source == RANDOM or source in provenance.commits:
        return provenance
    at_commit = hosts.once(lambda: pinned(source, kind))
    if at_commit == source:  # It is a path, or names its commit itself.
        return provenance
    return replace(provenance, commits=provenance.commits | {source: at_commit})


def open_dataset(family: Family, begun: Provenance | None = None) -> Dataset:
    """Opens the data with the splits that `begun`, or else the family's own run, was given."""
    data, begun = family.settings.data, begun or family.parts.provenance
    spec = DataSpec(
        name=data.name,
        source=data.source,
        skip_bad=data.skip_bad,
        validation=data.validation,
        scene=data.scene,
        examples=data.examples,
        fps=data.fps,
        captions_only=not family.opens_training_media,
        earlier_digest=begun.data_digest if begun.split_rules < datasets.SPLIT_RULES else "",
    )
    open_set = partial(datasets.prepare, spec, family.parts.cache_dir)
    leaders_key = hosts.once(lambda: open_set().key) if jax.process_count() > 1 else ""
    return open_set(leaders_key)


def with_absolute_paths(settings: Settings) -> Settings:
    """A workdir's settings must mean the same from any folder."""
    fields = dotted(settings)
    paths = {"cache_dir": str(files.location(settings.cache_dir))}
    for name in ("data.source", "encoder.weights", "train.start_from"):
        path = Path(fields[name]).expanduser()
        if fields[name] not in ("", RANDOM) and path.exists():
            paths[name] = str(path.absolute())
    return overridden(settings, paths)


def with_stated_sizes(settings: Settings, weights: str | None = None) -> Settings:
    """Adds the sizes that come with the weights, so that an export needs nothing else.

    `weights` is encoder.weights at its recorded commit, where it has one.
    """
    encoder = settings.encoder
    sizes = stated_sizes(encoder.name, weights or encoder.weights) | encoder.sizes
    return overridden(settings, {SIZES + name: size for name, size in sizes.items()})
