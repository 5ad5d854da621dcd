"""Which published scores, if any, may stand beside a run's."""

from typing import NamedTuple

from ml_collections import ConfigDict

from capera_jax.metrics import published


class Paper(NamedTuple):
    source: str
    scores: dict[str, float]
    caveat: str


def comparable(config: ConfigDict, data: str, split: str, videos: int) -> Paper | None:
    """The paper's nearest model, on the paper's test set only: other sets share its format."""
    if split != "test":
        return None
    if (data, videos) == published.DNC_TEST:
        row = "with context" if config.memory.context else "without context"
        source = f"Kim et al. 2020, Tables 2 and 3: the DNC {row}"
        return Paper(source, published.dnc(row), published.DNC_CAVEAT)
    if (data, videos) == published.CAPERA_TEST:
        table, row = _capera_row(config)
        model = "MaxViT" if table == 2 else "TimeSformer"
        source = f"Bashmal et al. 2023, Table {table}: {model}, {row}"
        return Paper(source, published.capera(table, row), published.CAPERA_CAVEAT)
    return None


def _capera_row(config: ConfigDict) -> tuple[int, str]:
    encoder, frames = config.encoder, f"{config.data.frames} frames"
    frames = frames if frames in published.CAPERA[3] else "8 frames"
    if encoder.name == "maxvit":
        return 2, f"{frames}, {'temporal' if config.temporal.enabled else 'concatenated'}"
    if encoder.name == "timesformer" and not encoder.frozen:
        return 6, "fine-tuned"
    if encoder.name == "timesformer" and "howto100m" in encoder.weights.lower():
        return 3, frames
    return 5, "Kinetics-600"
