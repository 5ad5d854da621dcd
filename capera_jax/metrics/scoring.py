"""Scores anyone's predictions under one of the protocols. Metrics are times 100."""

import logging
from collections.abc import Sequence
from typing import Any

from capera_jax.annotations import readers
from capera_jax.annotations.records import Annotations, Event
from capera_jax.errors import InputError, some
from capera_jax.metrics import pairing
from capera_jax.metrics.corpus import corpus_scores
from capera_jax.metrics.dense import activitynet_scores
from capera_jax.metrics.paragraphs import paragraph_scores

log = logging.getLogger(__name__)

PROTOCOLS = ("corpus", "activitynet", "paragraph")


def score(
    predictions: readers.Source | list[Any],
    references: readers.Source | Sequence[readers.Source],
    *,
    split: str | None = None,
    protocol: str = "corpus",
) -> dict[str, Any]:
    """Scores anyone's captions: BLEU-1 to 4, METEOR, ROUGE-L and CIDEr-D, times 100.

    Args:
        predictions: COCO results or an ActivityNet submission, as a file or loaded; or
            {id: caption}.
        references: One file or several, in COCO, CapERA, `metadata.jsonl` or ActivityNet form,
            or {id: captions}.
        split: The split to take from a `metadata.jsonl`.
        protocol: "corpus" scores the whole split at once, each event against its own captions.
            "activitynet" is the official protocol of 2018, which pairs events by overlap; it adds
            detection's precision, recall and F1, and SODA_c. "paragraph" joins a video's sentences.
    """
    if protocol not in PROTOCOLS:
        raise InputError(f"There is no protocol {protocol!r}. Use {', '.join(PROTOCOLS)}.")
    sources: Sequence[Any] = references if isinstance(references, list | tuple) else [references]
    if not sources:
        raise InputError("There are no references. Give at least one file.")
    predicted = readers.read_predictions(predictions)
    repair = protocol == "corpus"  # The official scorer takes events as they are written.
    files = [readers.read_references(source, split, repair) for source in sources]
    if protocol == "activitynet":
        scores = activitynet_scores(_events(predicted.videos), [_events(file) for file in files])
        return scores | {"protocol": protocol}
    if protocol == "paragraph":
        return paragraph_scores(predicted.videos, files) | {"protocol": protocol}
    videos = pairing.merged(files)
    scores = corpus_scores(*pairing.by_span(predicted, videos)) | {"protocol": protocol}
    if left_out := [name for name in videos if name not in predicted.videos]:
        log.warning("%d of %d videos are left out: %s.", len(left_out), len(videos), some(left_out))
        scores["left_out"] = len(left_out)
    return scores


def _events(videos: Annotations) -> dict[str, tuple[Event, ...]]:
    return {name: video.events for name, video in videos.items()}
