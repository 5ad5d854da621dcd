"""report.html: how well a model does on a split, and where it fails."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from capera_jax.evaluation.found_timelines import Comparison
from capera_jax.evaluation.learning_curves import curves
from capera_jax.evaluation.memory_maps import Story
from capera_jax.evaluation.paper_scores import Paper
from capera_jax.evaluation.results import Result, by_class, showcase
from capera_jax.evaluation.summary import cautions, facts
from capera_jax.media.video import Media
from capera_jax.metrics.corpus import TINY_SET
from capera_jax.metrics.dense import EVENT_METRICS
from capera_jax.metrics.overlap import METRICS
from capera_jax.pages.rendering import render
from capera_jax.pages.strips import Strip, strips


def evaluation_page(
    scores: Mapping[str, Any],
    results: Sequence[Result],
    media: Callable[[int], Media] | None,
    history: Sequence[Mapping[str, Any]],
    fields: Mapping[str, Any],
    paper: Paper | None,
    stories: Sequence[Story],
    comparisons: Sequence[Comparison] = (),
) -> str:
    """`media` gives an example's video, unless features were supplied. `fields` is the config."""

    def strip(result: Result) -> Strip:
        if not media:
            return Strip()
        span = result.event.start, result.event.end
        return strips(media(result.item.index), result.example.id, [span])[0]

    return render(
        __package__,
        "evaluation.html",
        metrics=METRICS,
        event_metrics=EVENT_METRICS,
        tiny_set=TINY_SET,
        scores=scores,
        blind=scores.get("blind", {}),
        facts=facts(scores),
        cautions=cautions(scores),
        paper=paper,
        curves=curves(history, scores["settings"]["step"]),
        classes=by_class(results),
        examples={
            title: [(result, strip(result)) for result in group]
            for title, group in showcase(results).items()
        },
        stories=stories,
        comparisons=comparisons,
        fields=fields,
    )
