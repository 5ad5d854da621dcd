"""What a run records about the data and the weights that its config named."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Provenance:
    """What a config's names stood for when the run began. The defaults stand for no data."""

    data_digest: str = ""
    weights_digest: str | None = None  # This is None with supplied features,
    feature_width: int | None = None  # and this is None without them.
    captions: int = 1  # In train.
    resample: str | None = None  # Where the weights want another than their backbone's.
    decoder_sizes: dict[str, Any] | None = None  # Where those come with the weights.
    trained: bool = True  # False for other people's weights, used as they are.
    rounded: bool = False  # Whether the weights have been stored in bfloat16.
    split_rules: int = 1  # The version of the rules by which the data was divided into splits.
    # For each hub id that the run used, the same id as owner/name@commit.
    commits: dict[str, str] = field(default_factory=dict)

    def source(self, name: str) -> str:
        """Returns a hub id at the commit that was recorded for it, and any other name unchanged."""
        return self.commits.get(name, name)
