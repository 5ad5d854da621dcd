"""Says what a folder under models/ declares, as `ARCHITECTURE` in its architecture.py."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import flax.linen as nn

from capera_jax.models.language_model import LanguageModel
from capera_jax.weights.tensors import Tensors
from capera_jax.weights.trees import Tree

Kind = Literal["backbone", "decoder"]


@dataclass(frozen=True)
class Architecture:
    """Describes a backbone or a decoder. A config names it by the name of its folder.

    Attributes:
        module: Its Flax class.
        import_weights: Returns a backbone's variables, from a checkpoint and the built module.
        stated_sizes: Returns the module's fields that come with the weights at a hub id or path.
        stated_resample: Returns how frames are resized for such weights, or None for the way that
            the module states.
        language_model: With one, the backbone is the vision tower of a video-language model.
        licences: The terms of published weights, by a regular expression for their names.
        kind: Whether `encoder.name` or `decoder.name` chooses it.
    """

    module: type[nn.Module]
    import_weights: Callable[[Tensors, Any], Tree] | None = None
    stated_sizes: Callable[[str], dict[str, Any]] = lambda source: {}
    stated_resample: Callable[[str], str | None] = lambda source: None
    language_model: LanguageModel | None = None
    licences: Mapping[str, str] = field(default_factory=dict)
    kind: Kind = "backbone"
