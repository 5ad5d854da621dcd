"""Opens a workdir, an export, or the config of a model that needs no training."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from capera_jax import families
from capera_jax.config.config_files import is_config
from capera_jax.config.policy import Policy
from capera_jax.config.privacy import WITHHELD, withheld_fields
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import (
    Overrides,
    check_limits,
    flat_fields,
    policy_of,
    read_settings,
    with_overrides,
)
from capera_jax.config.settings import Settings
from capera_jax.errors import refuse_if
from capera_jax.families.family import Family
from capera_jax.families.resolving import with_weights
from capera_jax.families.user_fields import UserFields
from capera_jax.inference.ignored_fields import Command, refuse_ignored_overrides
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.model_folder import ModelFolder
from capera_jax.nn.precision import fastest_float, fastest_precision
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.weights.tensors import RANDOM

PLAIN_MESH = {"mesh.data": -1, "mesh.fsdp": 1, "mesh.tensor": 1}
UNTRAINED = {"encoder.frozen": True, "data.augment": False, "localiser.enabled": False}


def open_model(
    path: str | Path,
    overrides: Overrides = None,
    command: Command | None = None,
    remembered: Overrides = None,
) -> LoadedModel:
    """Opens a workdir, an export, or the config of a model that needs no training.

    An override that the model or the `command` would ignore is refused. `remembered` holds
    the overrides of an earlier command, which are applied without that check.
    """
    asked, overrides = overrides, {**(remembered or {}), **(overrides or {})}
    if is_config(path):
        return _untrained(path, overrides, asked, command)
    workdir = ModelFolder(path)
    stored, provenance = workdir.read()
    is_as_it_came = not provenance.trained and stored.dtype == "bfloat16" and command != "export"
    fastest = {"dtype": fastest_float()} if is_as_it_came else {}
    family = stored_family(workdir, PLAIN_MESH | fastest | overrides)
    settings = family.settings
    # People take these out of a model that they share. Pretrained weights can be found again.
    is_random = stored.encoder.weights == RANDOM
    workdir.check_files(may_lack=[workdir.captions, *([] if is_random else [workdir.backbone])])
    refuse_if(
        settings.encoder.weights == WITHHELD
        and family.components.frozen
        and not workdir.backbone.exists(),
        f"{workdir.backbone} is missing. Restore it from a copy, or say where the weights "
        "that this model was trained on lie: --config.encoder.weights=PATH",
    )
    refuse_ignored_overrides(family, asked, command)
    if "encoder.weights" in overrides:
        family.components.check_weights()
    loaded = LoadedModel(family, Vocabulary.load(workdir.vocabulary), workdir)
    if loaded.consensus and settings.decode.consensus and not stored.decode.consensus:
        loaded.consensus.check_captions()  # A mistake then shows before any video is read.
    return loaded


def stored_family(workdir: ModelFolder, overrides: Mapping[str, Any]) -> Family:
    """Returns a stored model's family with the overrides that it may take, from its config.json."""
    stored, provenance = workdir.read()
    settings = with_overrides(stored, overrides)
    check_limits(settings, overrides)
    _refuse_changes_to_the_model(stored, settings)
    refuse_if(
        "vlm.prompt" in overrides and not stored.vlm.enabled,
        f"{workdir.path} is not a video-language model, so it takes no prompt.",
    )
    return families.choose(settings, provenance, workdir.backbone)


def _refuse_changes_to_the_model(stored: Settings, settings: Settings) -> None:
    before, withheld = flat_fields(stored), withheld_fields(stored)
    for name, value in flat_fields(settings).items():
        may_change = Policy.OVERRIDABLE in policy_of(name) or name in withheld
        refuse_if(
            value != before.get(name) and not may_change,
            f"{name} is part of the trained model and cannot change now. Take it out; "
            "docs/configuration.md lists the fields that you may still set, such as decode.*.",
        )


def _untrained(
    config: str | Path, overrides: Overrides, asked: Overrides, command: Command | None
) -> LoadedModel:
    overrides = PLAIN_MESH | dict(overrides or {}) | UNTRAINED
    settings = read_settings(config, overrides)
    # An export may be used on another device, so it keeps the config's type.
    if settings.dtype == "bfloat16" and "dtype" not in overrides and command != "export":
        settings = with_overrides(settings, {"dtype": fastest_precision()})
    unresolved = families.choose(settings, Provenance(trained=False))
    name = Path(config).stem
    refuse_if(
        not unresolved.works_untrained,
        f"{config} is the config of a model that must be trained first. Give the workdir that "
        f"`train` wrote, such as runs/{name}.",
    )
    refuse_ignored_overrides(unresolved, asked, command)
    # The same config serves `train`, so it may hold whatever training would read.
    replace(UserFields.of(config, asked), overridden=[]).refuse_ignored(Provenance())
    family = with_weights(unresolved, unresolved.components.provenance)
    return LoadedModel(family, family.vocabulary_spec().make([]), None)
