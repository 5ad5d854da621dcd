"""Finds the weights and the paths that a config names, and records what they are."""

import logging
from dataclasses import replace

from capera_jax import families
from capera_jax.config.policy import Policy
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import SIZES, fields_with, flat_fields, with_overrides
from capera_jax.config.settings import Settings
from capera_jax.families.family import Family
from capera_jax.models.backbones import stated_resample, stated_sizes
from capera_jax.parallel import hosts
from capera_jax.storage import files
from capera_jax.weights.tensors import RANDOM, WEIGHTS, FileKind, pinned

log = logging.getLogger(__name__)


def with_weights(unresolved: Family, provenance: Provenance) -> Family:
    """Fetches a family's weights, and returns the family with their sizes and their digest."""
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
        weights_digest=family.components.weights_digest(),
    )
    return families.choose(settings, provenance)


def with_commit(provenance: Provenance, source: str, kind: FileKind = WEIGHTS) -> Provenance:
    """Records the commit of a hub id that has none yet. All hosts take the leader's."""
    if source == RANDOM or source in provenance.commits:
        return provenance
    at_commit = hosts.on_leader(lambda: pinned(source, kind))
    if at_commit == source:  # It is a path, or names its commit itself.
        return provenance
    return replace(provenance, commits=provenance.commits | {source: at_commit})


def with_absolute_paths(settings: Settings) -> Settings:
    """Makes the paths that exist absolute, so that the settings mean the same from any folder."""
    fields = flat_fields(settings)
    paths = {}
    for name in (*fields_with(Policy.PATH), "encoder.weights"):
        path = files.expanded(fields[name])
        if fields[name] not in ("", RANDOM) and path.exists():
            paths[name] = str(path.absolute())
    paths["cache_dir"] = str(files.location(settings.cache_dir))  # It need not exist yet.
    return with_overrides(settings, paths)


def with_stated_sizes(settings: Settings, weights: str | None = None) -> Settings:
    """Adds the sizes that come with the weights, so that an export needs nothing else.

    `weights` is encoder.weights at its recorded commit, where it has one.
    """
    encoder = settings.encoder
    sizes = stated_sizes(encoder.name, weights or encoder.weights) | encoder.sizes
    return with_overrides(settings, {SIZES + name: size for name, size in sizes.items()})
