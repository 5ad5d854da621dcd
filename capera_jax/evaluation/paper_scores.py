"""Which published scores, if any, may stand beside a run's."""

from typing import NamedTuple

from capera_jax.families.clips import ClipFamily
from capera_jax.families.dnc import DncFamily
from capera_jax.families.family import Family
from capera_jax.metrics import published


class Paper(NamedTuple):
    source: str
    scores: dict[str, float]
    caveat: str
    test_set: tuple[str, int]  # The data's name, and how many videos it lists.


def capera(table: int, row: str) -> Paper:
    model = "MaxViT" if table == 2 else "TimeSformer"
    source = f"Bashmal et al. 2023, Table {table}: {model}, {row}"
    scores = published.capera(table, row)
    return Paper(source, scores, published.CAPERA_CAVEAT, published.CAPERA_TEST)


def dnc(row: str) -> Paper:
    source = f"Kim et al. 2020, Tables 2 and 3: the DNC {row}"
    return Paper(source, published.dnc(row), published.DNC_CAVEAT, published.DNC_TEST)


def comparable(nearest: Paper | None, data: str, split: str, videos: int) -> Paper | None:
    """The nearest model, or else a paper's best, on its own test set: others share its format."""
    for paper in (nearest, capera(5, "Kinetics-600"), dnc("with context")):
        if paper and split == "test" and paper.test_set == (data, videos):
            return paper
    return None


def nearest_paper(family: Family) -> Paper | None:
    """Returns the published result whose model is most like this one, if there is any."""
    settings = family.settings
    if isinstance(family, DncFamily):
        return dnc("with context" if settings.memory.context else "without context")
    if not isinstance(family, ClipFamily):
        return None
    encoder, frames = settings.encoder, f"{settings.data.frames} frames"
    frames = frames if frames in published.CAPERA[3] else "8 frames"
    if encoder.name == "maxvit":
        return capera(2, f"{frames}, {'temporal' if settings.temporal.enabled else 'concatenated'}")
    if encoder.name == "timesformer" and family.fine_tuned:
        return capera(6, "fine-tuned")
    if encoder.name == "timesformer" and "howto100m" in encoder.weights.lower():
        return capera(3, frames)
    return None
