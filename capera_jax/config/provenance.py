"""What a run records about the data, the weights and the recipe that its config named."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Provenance:
    """What a config's names stood for when the run began. The defaults describe no data set."""

    data_digest: str = ""
    weights_digest: str | None = None  # It is None if the data supplies features.
    feature_width: int | None = None  # It is None unless the data supplies features.
    captions: int = 1  # The number of training captions.
    resample: str | None = None  # The resizing filter, if the weights state their own.
    decoder_sizes: dict[str, Any] | None = None  # The decoder's sizes, if the weights state them.
    trained: bool = True  # It is False for pretrained weights that are used as they come.
    rounded: bool = False  # Whether the weights have been stored in bfloat16.
    split_rules: int = 1  # The version of the rules by which the data was divided into splits.
    # For each hub id that the run used, the same id as owner/name@commit.
    commits: dict[str, str] = field(default_factory=dict)
    recipe: str | None = None  # The config's packaged recipe, "" for none, or None if unknown.
    chosen: list[str] = field(default_factory=list)  # The fields that the user set.

    def source(self, name: str) -> str:
        """Returns a hub id at the commit that was recorded for it, and any other name unchanged."""
        return self.commits.get(name, name)
