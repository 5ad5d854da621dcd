"""Brings the config.json of a stored model up to today's format.

A stored model never takes a value from today's defaults, so a default can change without changing
the model. Each field that an earlier release lacked has its value written out here instead.
"""

from collections.abc import Mapping
from typing import Any

from capera_jax.config.reading import SIZES, flat_overrides

FORMAT = 2

# These values give the behaviour that a model had before each field existed.
ADDED_FIELDS: dict[str, dict[str, Any]] = {
    "encoder": {"noise": 0.0},
    "memory": {"normalise_reads": False, "event_steps": 0, "noise": 0.0, "blend": 0.0, "wipe": 0.0},
    "decoder": {"feed_context": False},
    "train": {"min_epoch_steps": 0},
    "decode": {"longest_event": 30.0, "frame_folders": False},
    "localiser": {
        "enabled": False,
        "cells": 128,
        "width": 64,
        "layers": 5,
        "dropout": 0.3,
        "feature_dropout": 0.5,
        "noise": 0.0,
        "batch_size": 0,
        "density": 1.0,
    },
    "vlm": {
        "enabled": False,
        "prompt": "What is visible in this video? Answer in one short sentence.",
        "lora_rank": 16,
        "siglip": "",
    },
}
ADDED_PROVENANCE: dict[str, Any] = {
    "resample": None,
    "decoder_sizes": None,
    "trained": True,
    "rounded": False,
    "split_rules": 1,
    "commits": {},
    "recipe": None,
}
# Format 1 did not record which fields the user chose. So all count as chosen but these, whose
# values in the packaged recipes have changed since, or are now fitted to the data.
SET_BY_RECIPES = {
    "encoder.noise",
    "train.min_epoch_steps",
    "decoder.max_tokens",
    "decode.max_length",
}
# Nor did a user of one of these recipes choose a value that it had in format 1, and has no longer.
FORMER_RECIPES: dict[str, dict[str, Any]] = {
    "dnc_packed": {"memory.cross_gradients": False},
    "dense": {"memory.cross_gradients": False},
    "salads": {
        "memory.cross_gradients": False,
        "memory.normalise": False,
        "memory.dropout": 0.1,
        "decoder.dropout": 0.1,
        "train.steps": 600,
        "train.batch_size": 4,
        "train.learning_rate": 7e-3,
        "train.weight_decay": 0.0,
    },
}


def migrate(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content of any release's config.json as today's release would write it."""
    config = dict(stored["config"])
    config.pop("revision", None)
    provenance = ADDED_PROVENANCE | {"chosen": _presumed_chosen(config)} | stored["provenance"]
    for group, fields in ADDED_FIELDS.items():
        config[group] = fields | config.get(group, {})
    return {**stored, "format": FORMAT, "config": config, "provenance": provenance}


def _presumed_chosen(config: Mapping[str, Any]) -> list[str]:
    names = flat_overrides(config).keys() - SET_BY_RECIPES
    if config["encoder"]["name"] == "siglip":  # Its recipes have moved on to SigLIP 2.
        names -= {"encoder.weights"}
    return sorted(name for name in names if not name.startswith(SIZES))
