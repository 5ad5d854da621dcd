"""Raises a recipe's limits on the length of captions where they would cut many of a data set's."""

import logging
from collections.abc import Collection

import numpy as np

from capera_jax.config.reading import flat_fields, with_overrides
from capera_jax.config.settings import Settings
from capera_jax.data.datasets import Dataset
from capera_jax.data.tokens import caption_lengths, vocabulary_for
from capera_jax.families.family import Family
from capera_jax.parallel import hosts

log = logging.getLogger(__name__)

TRAINING_LIMIT, DECODING_LIMIT = "decoder.max_tokens", "decode.max_length"
# Recipes cut their few longest captions on purpose, since each batch is padded to its longest.
MOST_CUT = 0.1
COVERED = 0.99  # The share of the captions that a raised limit takes whole.
HIGHEST_LIMIT = 512  # With its frames, that still fits in GPT-2's 1,024 positions.


def with_fitted_lengths(family: Family, dataset: Dataset, chosen: Collection[str]) -> Settings:
    """Returns a new run's settings with limits that suit its captions, unless they are `chosen`."""
    free = [name for name in (TRAINING_LIMIT, DECODING_LIMIT) if name not in chosen]
    if not (free and family.components.provenance.captions):
        return family.settings

    def measure() -> np.ndarray:
        return caption_lengths(
            dataset, family.vocabulary(vocabulary_for(family.vocabulary_spec(), dataset))
        )

    lengths, limits = hosts.leader_first(measure), flat_fields(family.settings)
    needed = min(int(np.quantile(lengths, COVERED, method="higher")), HIGHEST_LIMIT)
    fitted = {name: limits[name] for name in (TRAINING_LIMIT, DECODING_LIMIT)}
    for name in free:
        if np.mean(lengths > limits[name]) > MOST_CUT:
            fitted[name] = max(needed, limits[name])
    if TRAINING_LIMIT in free:
        fitted[TRAINING_LIMIT] = max(fitted.values())
    fitted[DECODING_LIMIT] = min(fitted.values())  # A model writes no more than it has learnt.
    if not (raised := {name: value for name, value in fitted.items() if value != limits[name]}):
        return family.settings
    listed = " and ".join(f"{name}={value}" for name, value in raised.items())
    log.info("These captions are longer than the recipe expects, so this run uses %s.", listed)
    return with_overrides(family.settings, raised)
