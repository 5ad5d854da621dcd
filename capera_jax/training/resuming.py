"""The settings with which a run resumes, and the changes that it refuses."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from capera_jax.config.migration import FORMER_RECIPES
from capera_jax.config.policy import Policy
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import SIZES, flat_fields, flat_overrides, policy_of, to_settings
from capera_jax.config.settings import Settings
from capera_jax.errors import InputError, refuse_if
from capera_jax.families.resolving import with_absolute_paths
from capera_jax.families.user_fields import UserFields
from capera_jax.inference.model_folder import ModelFolder, StoredConfig
from capera_jax.storage import files
from capera_jax.training.run_folder import RunFolder
from capera_jax.training.stages import recipe

log = logging.getLogger(__name__)


def kept_values(user: UserFields, begun: StoredConfig) -> dict[str, Any]:
    """Returns the stored values that a run keeps, where today's command would give others.

    A field follows today's command if the user sets it now or set it last time, since taking a
    flag away is a change too. So a new default, or a new value in the recipe, changes nothing.
    """
    stored, today = flat_fields(begun.settings), flat_fields(with_absolute_paths(user.settings))
    chosen_then = set(begun.provenance.chosen)
    if begun.provenance.recipe is None:  # The run is of format 1, which recorded neither.
        former = FORMER_RECIPES.get(user.recipe, {})
        chosen_then -= {name for name, value in former.items() if stored[name] == value}
    chosen = {*user.chosen, *chosen_then, "train.start_from"}
    if begun.provenance.recipe not in (None, user.recipe):
        chosen |= stored.keys()
    weights = Path(begun.settings.encoder.weights)
    if weights.is_absolute() and not weights.exists():  # They have moved with the project.
        chosen.add("encoder.weights")

    return {
        name: value
        for name, value in stored.items()
        if value != today.get(name)
        and name not in chosen
        and not Policy.NO_EFFECT_ON_A_RUN & policy_of(name)
    }


def resumed_settings(user: UserFields, begun: StoredConfig, kept: Mapping[str, Any]) -> Settings:
    """Returns the run's stored settings with the user's own changes, given its `kept_values`."""
    today = flat_fields(user.settings)
    if listed := [f"{name}={value}" for name, value in kept.items() if name in today]:
        log.warning(
            "The recipe has changed, and this run keeps the values that it began with: %s. To "
            "change one, give it as a flag.",
            ", ".join(listed),
        )
    # The record goes on naming the model that the run really started from.
    start = {"train.start_from": user.settings.train.start_from or begun.settings.train.start_from}
    return to_settings({**flat_overrides(user.settings.model_dump()), **kept, **start})


def check_folder(folder: RunFolder, settings: Settings, provenance: Provenance | None) -> None:
    """Refuses a folder that holds foreign files, or a run of another model, data set or seed.

    With no provenance it checks what it can before the data and the weights are opened.
    """
    folder.refuse_foreign_files()
    if not folder.has_begun():
        return
    begun = folder.read()
    found = differences(begun, settings, provenance, Policy.RESUMABLE)
    # A resume may say where the model that it started from has moved, but may not name another.
    then, now = begun.settings.train.start_from, settings.train.start_from
    is_same = then == now or files.location(then) == files.location(now)
    if not (is_same or (then and not ModelFolder(then).record.exists())):
        found.append(f"train.start_from was {then!r} and is now {now!r}")
    refuse_if(
        found,
        f"{folder.path} holds a different run:\n  " + "\n  ".join(found) + "\n"
        "Give this one a folder of its own with --workdir, or set the fields back.",
    )


def differences(
    begun: StoredConfig, settings: Settings, provenance: Provenance | None, allowed: Policy
) -> list[str]:
    """Describes each difference from the stored run, except in fields with an `allowed` policy."""
    before, now = flat_fields(begun.settings), flat_fields(with_absolute_paths(settings))
    if not provenance:  # The sizes that come with the weights are not yet known.
        now = {name: size for name, size in before.items() if name.startswith(SIZES)} | now
    names = (before.keys() | now.keys()) - {"encoder.weights"}  # Their content is compared.
    found = [
        f"{name} was {before.get(name)!r} and is now {now.get(name)!r}"
        for name in sorted(names)
        if before.get(name) != now.get(name) and not allowed & policy_of(name)
    ]
    if provenance and provenance.data_digest != begun.provenance.data_digest:
        found.append(f"data.source ({settings.data.source}) holds other clips or captions")
    if provenance and provenance.weights_digest != begun.provenance.weights_digest:
        found.append(f"encoder.weights ({settings.encoder.weights}) are other weights")
    return found


def check_schedule(before: Settings, now: Settings, items: int, step: int) -> None:
    """Refuses a schedule that would not have led to the step that the run is at."""
    began_at, end = recipe(before, items).steps, recipe(now, items).steps
    if step > began_at:
        old, new = before.self_critical, now.self_critical
        if (began_at, old.samples, old.learning_rate) != (end, new.samples, new.learning_rate):
            raise InputError(
                f"This run's self-critical stage began at step {began_at:,}, so only "
                "self_critical.steps can still change its schedule.\n"
                "Set the other fields back, or use another --workdir."
            )
        end += new.steps
    if step > end:
        raise InputError(
            f"This run is at step {step:,}, past the {end:,} that the config now asks for.\n"
            "Lengthen the schedule, or choose another --workdir."
        )
