"""One file for each kind of model. A file here is found by its module-level `FAMILY`."""

import functools
import importlib
import pkgutil
from pathlib import Path

from capera_jax.config.provenance import Provenance
from capera_jax.config.settings import Settings
from capera_jax.errors import refuse_if
from capera_jax.families.clips import ClipFamily
from capera_jax.families.components import Components
from capera_jax.families.family import Family


@functools.cache
def by_group() -> dict[str, type[Family]]:
    """Returns the families that a config can enable, by the name of each one's group of fields."""
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    modules = map(importlib.import_module, names)
    return {module.FAMILY.group: module.FAMILY for module in modules if hasattr(module, "FAMILY")}


def choose(
    settings: Settings, provenance: Provenance | None = None, saved_backbone: Path | None = None
) -> Family:
    """Returns the family that the settings enable, which by default captions clips.

    No other code looks at the `enabled` flags to tell which model it has.
    """
    enabled = [group for group in by_group() if getattr(settings, group).enabled]
    flags = " and ".join(f"{group}.enabled" for group in enabled)
    refuse_if(len(enabled) > 1, f"{flags} choose different models. Keep one.")
    chosen = by_group()[enabled[0]] if enabled else ClipFamily
    family = chosen(Components(settings, provenance or Provenance(), saved_backbone))
    family.check()
    return family
