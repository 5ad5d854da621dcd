"""Video captioning in JAX. The names in `__all__` are the public API; all else is internal."""

import importlib
from typing import TYPE_CHECKING, Any

from capera_jax.errors import CaperaError, InputError, translate_errors

if TYPE_CHECKING:
    from capera_jax.catalogue.api import Catalogue
    from capera_jax.config.config_files import get_config
    from capera_jax.evaluation.evaluate import evaluate
    from capera_jax.evaluation.retrieval import recall
    from capera_jax.inference.captioner import load
    from capera_jax.inference.captions import Caption
    from capera_jax.metrics.scoring import score
    from capera_jax.models.registry import register
    from capera_jax.training.experiment import train
    from capera_jax.training.export import export

__version__ = "0.2.0"  # pyproject.toml reads it from here.
__all__ = [
    "CaperaError",
    "Caption",
    "Catalogue",
    "InputError",
    "evaluate",
    "export",
    "get_config",
    "load",
    "recall",
    "register",
    "score",
    "train",
]

# These are imported on first use, so that `--help` and `score` need not wait for JAX.
_MODULES = {
    "Caption": "inference.captions",
    "Catalogue": "catalogue.api",
    "evaluate": "evaluation.evaluate",
    "export": "training.export",
    "get_config": "config.config_files",
    "load": "inference.captioner",
    "recall": "evaluation.retrieval",
    "register": "models.registry",
    "score": "metrics.scoring",
    "train": "training.experiment",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'capera_jax' has no attribute {name!r}")
    with translate_errors():  # The training libraries may be missing.
        return getattr(importlib.import_module(f"capera_jax.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    """Lists the names that are not imported yet, so that a notebook can complete them."""
    return __all__
