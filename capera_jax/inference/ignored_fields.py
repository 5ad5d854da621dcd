"""Refuses an override that a finished model, or the command that uses it, would not read."""

from typing import Literal

from capera_jax.config.policy import Policy
from capera_jax.config.reading import Overrides, fields_with
from capera_jax.config.settings import Ignored, Reason, ignored_if
from capera_jax.families.family import Family
from capera_jax.families.user_fields import reasons_for, refuse_fields, switched_on

Command = Literal["evaluate", "caption", "export"]


def refuse_ignored_overrides(family: Family, overrides: Overrides, command: Command | None) -> None:
    """Refuses the overrides that have no effect in this command, or with None in any command."""
    if not (names := switched_on(overrides)):
        return
    ignored = reasons_for(names, _ignored_by_model(family, command))
    ignored |= _with_policy(Policy.TRAINING_ONLY, "only training reads it")
    if command == "evaluate":
        cause = "it is for `caption`, and `evaluate` takes its clips and events from the data set"
        ignored |= _with_policy(Policy.CAPTION_ONLY, cause)
    if command == "caption":
        cause = "it is for a data set, and captioning reads only the files that it is given"
        ignored |= _with_policy(Policy.DATA_SET_ONLY, cause)
    refuse_fields({name: ignored[name] for name in names if name in ignored})


def _with_policy(policy: Policy, cause: str) -> Ignored:
    return dict.fromkeys(fields_with(policy), Reason(cause))


def _ignored_by_model(family: Family, command: Command | None) -> Ignored:
    ignored, settings = family.ignored_fields(), family.settings
    provenance = family.components.provenance
    cause = "a localiser must be trained, and this model is used as it comes"
    ignored |= ignored_if(not provenance.trained, "localiser.*", cause)
    if command == "evaluate":
        ignored |= ignored_if(
            provenance.feature_width and settings.data.name == "activitynet",
            "data.fps data.stride",
            "ActivityNet's format states each video's duration, which sets the length of a row",
        )
    if command == "export":
        cause = "an export holds no SigLIP, and needs no download"
        ignored |= {"vlm.siglip": Reason(cause, "give it to `caption`")}
    if command == "caption":
        ignored.pop("decode.window", None)  # For `caption`, windows take a localiser's place.
        ignored |= ignored_if(
            "data.stride" in ignored and not settings.decode.frame_folders,
            "data.fps",
            "this model needs a frame rate only for a folder of frames",
            "set decode.frame_folders=True",
        )
    return ignored
