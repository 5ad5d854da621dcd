"""A packaged recipe may be revised, but a run goes on with the one that it began with."""

import logging
from typing import Any

from capera_jax.config.reading import Overrides, expand_overrides, flat_fields, with_overrides
from capera_jax.config.settings import Settings
from capera_jax.inference.workdir import Workdir
from capera_jax.parallel import hosts
from capera_jax.weights.checkpoints import saved_steps

log = logging.getLogger(__name__)

# The values that each revision brought to the packaged configs. Any other value is the user's own.
REVISED: dict[int, dict[str, tuple[Any, ...]]] = {
    1: {
        "encoder.noise": (0.7,),
        "encoder.weights": ("google/siglip2-base-patch16-224",),
        "train.min_epoch_steps": (3, 15, 40),
    },
}


def as_begun(settings: Settings, overrides: Overrides, workdir: Workdir) -> Settings:
    """Without the revisions that are newer than the workdir's run, or the one it starts from."""
    kept = hosts.on_leader(lambda: _kept(settings, workdir))
    chosen = expand_overrides(overrides)
    kept = {name: value for name, value in kept.items() if name not in chosen}
    if listed := [f"{name}={value}" for name, value in kept.items() if name != "revision"]:
        log.info("This model began with an earlier recipe, and keeps %s.", ", ".join(listed))
    return with_overrides(settings, kept)


def _kept(settings: Settings, workdir: Workdir) -> dict[str, Any]:
    resumes, start_from = saved_steps(workdir.checkpoints), settings.train.start_from
    earlier = Workdir(start_from) if start_from and not resumes else workdir
    if not (settings.revision and (resumes or start_from) and earlier.record.exists()):
        return {}
    then, now = flat_fields(earlier.read()[0]), flat_fields(settings)
    newer = [fields for number, fields in REVISED.items() if number > then["revision"]]
    revised = [name for fields in newer for name, values in fields.items() if now[name] in values]
    if not resumes:  # The model must be the same, but the schedule is a new one.
        revised = [name for name in revised if not name.startswith("train.")]
    return {name: then[name] for name in ("revision", *revised) if then[name] != now[name]}
