"""Raises a recipe's limits on the length of captions where they would cut many of a data set's."""

import logging
from collections.abc import Collection

import numpy as np

from capera_jax import families, hosts
from capera_jax.data.datasets import Dataset
from capera_jax.data.tokens import caption_lengths
from capera_jax.families.family import Family
from capera_jax.runs.config import dotted, overridden
from capera_jax.runs.workdir import Workdir
from capera_jax.settings import Settings
from capera_jax.training.checkpoints import saved_steps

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
    if not (free and family.parts.provenance.captions) or _resumes(workdir):
        return family

    def measure() -> np.ndarray:
        return caption_lengths(dataset, family.vocabulary(family.vocabulary_spec().of(dataset)))

    lengths, limits = hosts.leader_first(measure), dotted(family.settings)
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
    return families.choose(overridden(family.settings, raised), family.parts.provenance)


def with_fitted_lengths(settings: Settings, chosen: Collection[str], workdir: Workdir) -> Settings:
    """Returns the settings with any limits that were raised when the workdir's run began."""
    if not _resumes(workdir):
        return settings
    stored, limits = hosts.once(lambda: dotted(workdir.read()[0])), dotted(settings)
    free = (name for name in (LEARNT, WRITTEN) if name not in chosen)
    limits |= {name: max(stored[name], limits[name]) for name in free}
    written = min(limits[WRITTEN], limits[LEARNT])
    return overridden(settings, {LEARNT: limits[LEARNT], WRITTEN: written})


def _resumes(workdir: Workdir) -> bool:
    return hosts.once(lambda: bool(saved_steps(workdir.checkpoints)) and workdir.record.exists())
