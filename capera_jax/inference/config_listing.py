"""Lists a config's fields with their values, and says which are unread or not yet settled."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from capera_jax.config.reading import Overrides, flat_fields, flat_overrides
from capera_jax.config.settings import Settings
from capera_jax.errors import printable
from capera_jax.families.family import Family
from capera_jax.families.user_fields import reasons_for
from capera_jax.inference.ignored_fields import refuse_ignored_overrides
from capera_jax.inference.model_folder import ModelFolder
from capera_jax.inference.opening import stored_family

_ALIGNED = 44  # Notes begin at this column, unless a field's line is longer.


@dataclass(frozen=True)
class ConfigListing:
    """A family's settings with notes on its fields. As a string, it is what `config` prints."""

    family: Family
    chosen: Collection[str]  # The fields that the user set, rather than the recipe.
    # What will settle each field that is still open. A name may be a pattern, as "mesh.*" is.
    open_fields: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of_model(cls, model: str | Path, overrides: Overrides) -> Self:
        """Lists what a workdir or an export has stored, with the overrides that it may take."""
        family = stored_family(ModelFolder(model), flat_overrides(overrides))
        refuse_ignored_overrides(family, overrides, None)
        return cls(family, {*family.components.provenance.chosen, *flat_overrides(overrides)})

    def as_dict(self) -> dict[str, Any]:
        """Returns what `--format=json` prints."""
        settings = self.family.settings
        ignored = reasons_for(flat_fields(settings), self.family.ignored_fields())
        unsettled = {**self.open_fields, **_settled_by_the_devices(settings)}
        return {
            "config": settings.model_dump(mode="json"),
            "chosen": sorted(self.chosen),
            "no_effect": {name: reason.cause for name, reason in ignored.items()},
            "unsettled": {name: why for name, why in unsettled.items() if name not in ignored},
        }

    def __str__(self) -> str:
        """Gives each field that is read a line, and gathers the others under their reasons."""
        listing, fields = self.as_dict(), flat_fields(self.family.settings)
        lines, unread = [], dict[str, list[str]]()
        for name, value in fields.items():
            if name in listing["no_effect"]:
                unread.setdefault(listing["no_effect"][name], []).append(f"{name} = {value!r}")
                continue
            notes = ["chosen"] * (name in self.chosen) + ["unsettled"] * (
                name in listing["unsettled"]
            )
            line = f"{name} = {value!r}"
            lines.append(f"{line:{_ALIGNED}}  # {', '.join(notes)}" if notes else line)
        for cause, group in unread.items():
            lines += ["", f"# No effect, since {cause}:", *group]
        if listing["unsettled"]:
            lines += ["", "# Settled only when the work begins:"]
            lines += [f"# {name}: {why}." for name, why in listing["unsettled"].items()]
        return "\n".join(map(printable, lines))


def _settled_by_the_devices(settings: Settings) -> dict[str, str]:
    unsettled = {
        f"mesh.{axis}": "by the devices, of which it takes all that the other axes leave"
        for axis, size in settings.mesh
        if size == -1
    }
    if settings.dtype == "auto":
        unsettled["dtype"] = "by the devices, as float32 on a CPU and bfloat16 elsewhere"
    return unsettled
