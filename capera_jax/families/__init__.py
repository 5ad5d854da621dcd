"""One file for each kind of model. A file here that names a `FAMILY` is found by that alone."""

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
    """The families that a config can enable, by the names of their groups of fields."""
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    modules = map(importlib.import_module, names)
    return {module.FAMILY.group: module.FAMILY for module in modules if hasattr(module, "FAMILY")}


def choose(
    settings: Settings, provenance: Provenance | None = None, saved_backbone: Path | None = None
) -> Family:
    """The only place that looks at the mode flags. With none enabled, the model captions clips."""
    enabled = [group for group in by_group() if getattr(settings, group).enabled]
    flags = " and ".join(f"{group}.enabled" for group in enabled)
    refuse_if(len(enabled) > 1, f"{flags} choose different models. Keep one.")
    chosen = by_group()[enabled[0]] if enabled else ClipFamily
    family = chosen(Components(settings, provenance or Provenance(), saved_backbone))
    family.check()
    return family
