"""The paragraph protocol: all that is said of a video, joined, against each reference paragraph."""

import logging
import math
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from capera_jax.annotations.records import Annotation, Annotations, Event
from capera_jax.errors import first_few
from capera_jax.metrics import pairing
from capera_jax.text.ptb import cleaned

log = logging.getLogger(__name__)


def by_video(
    predictions: Annotations, references: Sequence[Annotations]
) -> list[pairing.Prediction]:
    """The references choose the videos, since published scores are on subsets of a split."""
    truths: dict[str, list[str]] = defaultdict(list)
    for file in references:
        for name, video in file.items():
            truths[name] += _paragraphs(video)
    if predictions.keys().isdisjoint(truths):
        pairing.check_ids(predictions, truths)
    if missing := [name for name in truths if name not in predictions]:
        log.warning(
            "%d of %d videos have no predictions, and count as empty paragraphs: %s.",
            len(missing),
            len(truths),
            first_few(missing),
        )
    said = {name: _paragraphs(predictions.get(name, Annotation(())))[0] for name in truths}
    whole = {name: Event(0, math.inf, tuple(texts)) for name, texts in truths.items()}
    return [pairing.Prediction(name, whole[name], said[name]) for name in truths]


def _paragraphs(video: Annotation) -> Sequence[str]:
    """A lone event's captions are a paragraph each. Several events give one, in order of time."""
    if len(video.events) == 1:
        return video.events[0].captions
    events = sorted(video.events, key=lambda event: event.start)
    return [" ".join(event.captions[0] for event in events)]


def words(text: str) -> list[str]:
    """Runs of letters, as in the scorer behind the published figures, which knows only a to z."""
    letters = (c if unicodedata.category(c)[0] in "LM" else " " for c in cleaned(text).lower())
    return "".join(letters).split()
