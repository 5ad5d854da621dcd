"""Turns a split's predictions into entries of its scores. Nothing here runs a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from capera_jax.evaluation.submissions import by_video
from capera_jax.metrics.corpus import corpus_scores
from capera_jax.metrics.pairing import Prediction
from capera_jax.metrics.positions import by_position
from capera_jax.metrics.repetition import repetition
from capera_jax.metrics.significance import paired_mean_test
from capera_jax.storage.public_names import public_id

Scores = dict[str, Any]


def scores_of(predictions: Sequence[Prediction], with_meteor: bool = True) -> Scores:
    """Returns the predictions' scores by the corpus protocol."""
    captions = {str(i): prediction.caption for i, prediction in enumerate(predictions)}
    references = {str(i): prediction.event.captions for i, prediction in enumerate(predictions)}
    videos = {str(i): prediction.id for i, prediction in enumerate(predictions)}
    return corpus_scores(captions, references, meteor=with_meteor, videos=videos)


def paired_test(
    key: str, per_caption: Float[np.ndarray, "2 captions"], predictions: Sequence[Prediction]
) -> Scores:
    """Tests the second row's CIDEr-D against the first's, if there are two videos to draw from."""
    videos = [prediction.id for prediction in predictions]
    return {key: paired_mean_test(per_caption, videos)} if len(set(videos)) > 1 else {}


def named_rows(per_caption: Float[np.ndarray, "runs captions"]) -> dict[str, np.ndarray]:
    """Names the rows of the model and of any blind baseline, as the breakdowns' keys do."""
    return dict(zip(("cider", "blind"), per_caption, strict=False))


def within_videos(
    predictions: Sequence[Prediction], per_caption: Float[np.ndarray, "runs captions"]
) -> Scores:
    """Returns the scores by position and the repetition, if any video has several events."""
    videos = [prediction.id for prediction in predictions]
    if len(set(videos)) == len(videos):
        return {}
    truths = [replace(p, caption=p.event.captions[0]) for p in predictions]
    ours, references = (
        repetition([[e.captions[0] for e in events] for events in by_video(side).values()])
        for side in (predictions, truths)
    )
    return {
        "positions": by_position(videos, named_rows(per_caption)),
        "repetition": ours | {"references": references},
    }


def samples_of(predictions: Sequence[Prediction], count: int) -> list[dict[str, str]]:
    """Returns a few captions from across the split, each with one of its references."""
    chosen = predictions[:: max(len(predictions) // count, 1)][:count]
    return [
        {"id": public_id(p.id), "caption": p.caption, "reference": p.event.captions[0]}
        for p in chosen
    ]
