"""Raises a recipe's limits on the length of captions where they would cut many of a data set's."""

import logging
from collections.abc import Collection

import numpy as np

from capera_jax import families
from capera_jax.config.reading import flat_fields, with_overrides
from capera_jax.config.settings import Settings
from capera_jax.data.datasets import Dataset
from capera_jax.data.tokens import caption_lengths, vocabulary_for
from capera_jax.families.family import Family
from capera_jax.inference.workdir import Workdir
from capera_jax.parallel import hosts
from capera_jax.weights.checkpoints import saved_steps

log = logging.getLogger(__name__)

LEARNT, WRITTEN = "decoder.max_tokens", "decode.max_length"
# Recipes cut their few longest captions on purpose, since each batch is padded to its longest.
MOST_CUT = 0.1
COVERED = 0.99  # The share of the captions that a raised limit takes whole.
HIGHEST_LIMIT = 512  # With its frames, that still fits in GPT-2's 1,024 positions.


def fit_lengths(
    family: Family, dataset: Dataset, chosen: Collection[str], workdir: Workdir
) -> Family:
    """Returns a new run's family with limits that suit its captions, but for those in `chosen`."""
    free = [name for name in (LEARNT, WRITTEN) if name not in chosen]
    if not (free and family.components.provenance.captions) or _resumes(workdir):
        return family

    def measure() -> np.ndarray:
        return caption_lengths(
            dataset, family.vocabulary(vocabulary_for(family.vocabulary_spec(), dataset))
        )

    lengths, limits = hosts.leader_first(measure), flat_fields(family.settings)
    needed = min(int(np.quantile(lengths, COVERED, method="higher")), HIGHEST_LIMIT)
    fitted = {name: limits[name] for name in (LEARNT, WRITTEN)}
    for name in free:
        if np.mean(lengths > limits[name]) > MOST_CUT:
            fitted[name] = max(needed, limits[name])
    if LEARNT in free:
        fitted[LEARNT] = max(fitted.values())
    fitted[WRITTEN] = min(fitted.values())  # A model writes no more than it has learnt.
    if not (raised := {name: value for name, value in fitted.items() if value != limits[name]}):
        return family
    listed = " and ".join(f"{name}={value}" for name, value in raised.items())
    log.info("These captions are longer than the recipe expects, so this run uses %s.", listed)
    return families.choose(with_overrides(family.settings, raised), family.components.provenance)


def with_fitted_lengths(settings: Settings, chosen: Collection[str], workdir: Workdir) -> Settings:
    """Returns the settings with any limits that were raised when the workdir's run began."""
    if not _resumes(workdir):
        return settings
    stored, limits = hosts.on_leader(lambda: flat_fields(workdir.read()[0])), flat_fields(settings)
    free = (name for name in (LEARNT, WRITTEN) if name not in chosen)
    limits |= {name: max(stored[name], limits[name]) for name in free}
    written = min(limits[WRITTEN], limits[LEARNT])
    return with_overrides(settings, {LEARNT: limits[LEARNT], WRITTEN: written})


def _resumes(workdir: Workdir) -> bool:
    return hosts.on_leader(
        lambda: bool(saved_steps(workdir.checkpoints)) and workdir.record.exists()
    )
