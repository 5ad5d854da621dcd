"""report.html: how well a model does on a split, and where it fails."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from capera_jax import build
from capera_jax.data.layouts import Layout
from capera_jax.metrics.overlap import METRICS
from capera_jax.metrics.scoring import TINY_SET
from capera_jax.models.array_types import Variables
from capera_jax.models.dnc import DncEncoder
from capera_jax.report import paper
from capera_jax.report.accesses import stories
from capera_jax.report.curves import curves
from capera_jax.report.page import render
from capera_jax.report.results import Result, by_class, score_each, showcase
from capera_jax.report.strips import Strip, strips
from capera_jax.runs.config import flatten

if TYPE_CHECKING:
    from capera_jax.runs.scorer import Prediction, Scorer


def evaluation_page(
    scorer: "Scorer",
    variables: Variables,
    split: str,
    layout: Layout,
    scores: Mapping[str, Any],
    predictions: Sequence["Prediction"],
    history: Sequence[Mapping[str, Any]],
) -> str:
    """The page for what `scorer.evaluate` returned. It needs no other host."""
    config, dataset = scorer.config, scorer.dataset
    data = dataset.splits[split]
    captions, blind = [p.caption for p in predictions], scores.get("blind", {})
    results = score_each(data.examples, layout.items, captions, blind.get("caption"))

    def strip(result: Result) -> Strip:
        if dataset.feature_width:
            return Strip()
        span = result.event.start, result.event.end
        return strips(data.media(result.item.index), result.example.id, [span])[0]

    videos = []
    if config.memory.enabled and isinstance(encoder := build.encoder(config), DncEncoder):
        videos = stories(encoder, variables["params"]["encoder"], layout, results)
    listed = len({item.index for item in layout.items}) + scores["left_out"]
    return render(
        "evaluation.html",
        metrics=METRICS,
        tiny_set=TINY_SET,
        scores=scores,
        blind=blind,
        paper=paper.comparable(config, dataset.name, split, listed),
        curves=curves(history, scores["settings"]["step"]),
        classes=by_class(results),
        examples={
            title: [(result, strip(result)) for result in group]
            for title, group in showcase(results).items()
        },
        stories=videos,
        config=config,
        fields=flatten(config),
    )
