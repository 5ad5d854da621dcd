"""Chooses the published scores that a report may show beside a run's own."""

from typing import NamedTuple

from capera_jax.families.clips import ClipFamily
from capera_jax.families.dnc import DncFamily
from capera_jax.families.family import Family
from capera_jax.metrics import published

NOT_THE_PAPERS_DNC = " This model has our changes to the paper's DNC, which docs/dnc.md lists."


class PaperScores(NamedTuple):
    """One row of a paper's table, and the reason why a comparison with it is only approximate."""

    source: str
    scores: dict[str, float]
    caveat: str


def comparable_scores(family: Family, data: str, split: str, videos: int) -> PaperScores | None:
    """Returns the scores of the paper's most similar model, or else those of its best one.

    It returns None unless this is a paper's own test set. That is told by the data's name and by
    the number of videos that it lists, since other data sets share its format.
    """
    if split == "test" and (data, videos) == published.CAPERA_TEST:
        table, row = _nearest_capera_row(family) or (5, "Kinetics-600")
        model = "MaxViT" if table == 2 else "TimeSformer"
        source = f"Bashmal et al. 2023, Table {table}: {model}, {row}"
        return PaperScores(source, published.capera(table, row), published.CAPERA_CAVEAT)
    if split == "test" and (data, videos) == published.DNC_TEST:
        forgets = isinstance(family, DncFamily) and not family.settings.memory.context
        row = "without context" if forgets else "with context"
        source = f"Kim et al. 2020, Tables 2 and 3: the DNC {row}"
        memory, decoder = family.settings.memory, family.settings.decoder
        departs = memory.event_steps or memory.normalise_reads or decoder.feed_context
        caveat = published.DNC_CAVEAT + (NOT_THE_PAPERS_DNC if memory.enabled and departs else "")
        return PaperScores(source, published.dnc(row), caveat)
    return None


def _nearest_capera_row(family: Family) -> tuple[int, str] | None:
    if not isinstance(family, ClipFamily):
        return None
    settings = family.settings
    encoder, frames = settings.encoder, f"{settings.data.frames} frames"
    frames = frames if frames in published.CAPERA[3] else "8 frames"
    if encoder.name == "maxvit":
        return 2, f"{frames}, {'temporal' if settings.temporal.enabled else 'concatenated'}"
    if encoder.name == "timesformer" and family.fine_tuned:
        return 6, "fine-tuned"
    if encoder.name == "timesformer" and "howto100m" in encoder.weights.lower():
        return 3, frames
    return None
