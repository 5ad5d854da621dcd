"""Works out the settings that `train` would use, without opening the data or the hub."""

from pathlib import Path

from capera_jax import families
from capera_jax.config.config_files import Config
from capera_jax.config.reading import SIZES, Overrides
from capera_jax.config.settings import Settings
from capera_jax.families.resolving import with_absolute_paths, with_stated_sizes
from capera_jax.families.user_fields import UserFields, ignored_with_features
from capera_jax.inference.config_listing import ConfigListing
from capera_jax.training.caption_lengths import DECODING_LIMIT, TRAINING_LIMIT
from capera_jax.training.run_folder import RunFolder
from capera_jax.training.run_setup import RunSetup, new_run_settings
from capera_jax.weights.tensors import RANDOM


def preview(config: Config, overrides: Overrides, workdir: str | Path | None) -> ConfigListing:
    """Lists the settings of a new run, or those with which the run in `workdir` would resume."""
    if workdir:
        setup = RunSetup.of(config, overrides, RunFolder(workdir))
        user, settings, begun = setup.user, setup.settings, setup.begun
    else:
        user, begun = UserFields.of(config, overrides), None
        settings = new_run_settings(user)
    provenance = begun.provenance if begun else None
    user.refuse_ignored(provenance)
    settings = with_absolute_paths(settings)
    unsettled = {}
    if not settings.train.steps:
        unsettled["train.steps"] = "by the data, as train.epochs passes over its training split"
        if settings.train.min_epoch_steps:
            unsettled["train.checkpoint_every"] = "by the data, which lowers it if it is small"
    if not begun:
        if _has_weights_at_hand(settings):
            settings = with_stated_sizes(settings)
        else:
            unsettled[f"{SIZES}*"] = "by encoder.weights, if they state sizes that are not given"
        unsettled |= _settled_by_new_data(settings, user)
    return ConfigListing(families.choose(settings, provenance), user.chosen, unsettled)


def _has_weights_at_hand(settings: Settings) -> bool:
    return settings.encoder.weights == RANDOM or Path(settings.encoder.weights).exists()


def _settled_by_new_data(settings: Settings, user: UserFields) -> dict[str, str]:
    limits = [name for name in (TRAINING_LIMIT, DECODING_LIMIT) if name not in user.chosen]
    raised = "by the data, which raises it if it would cut over a tenth of the training captions"
    unread = "by the data, which leaves it without an effect if it supplies features"
    return dict.fromkeys(limits, raised) | dict.fromkeys(ignored_with_features(settings), unread)
