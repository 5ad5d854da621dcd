"""Gives the SigLIP score a scale: true, shuffled and fixed sentences on MSR-VTT's test clips."""

import random
from dataclasses import replace

from benchmarks.data import DATA
from capera_jax.annotations.queries import read_queries
from capera_jax.config.settings import DEFAULT_SIGLIP, Settings
from capera_jax.data import prepared_sets
from capera_jax.data.sources.formats import DataSpec
from capera_jax.evaluation.siglip_score import SiglipScorer
from capera_jax.metrics.baselines import blind_caption
from capera_jax.metrics.pairing import Prediction
from capera_jax.storage import files

CLIPS = DATA / "msrvtt"


def run(cache_dir: str = Settings().cache_dir) -> dict[str, float]:
    dataset = prepared_sets.prepare(DataSpec("folder", str(CLIPS)), files.location(cache_dir))
    test, queries = dataset.splits["test"], read_queries(CLIPS / "queries.tsv")
    videos = list(test.examples)
    shuffled = random.Random(0).sample([queries[video.id][0] for video in videos], len(videos))
    predictions = [
        Prediction(video.id, replace(video.events[0], captions=tuple(queries[video.id])), caption)
        for video, caption in zip(videos, shuffled, strict=True)
    ]
    blind = blind_caption(event.captions for event in dataset.splits["train"].events())
    scores = SiglipScorer.of(DEFAULT_SIGLIP, cache_dir).scores(test, "test", predictions, blind)
    return {"true": scores["references"], "shuffled": scores["model"], "blind": scores["blind"]}
