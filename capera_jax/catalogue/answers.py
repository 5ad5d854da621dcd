"""Gives a moment its stored answers, also where the events have changed since it was asked."""

from collections.abc import Iterable
from typing import NamedTuple

from capera_jax.catalogue.records import Answer
from capera_jax.media.spans import Span
from capera_jax.pages.rendering import clock


class StoredAnswer(NamedTuple):
    """An answer about a span. Later analyses have higher numbers."""

    analysis: int
    question: str
    start: float
    end: float
    text: str
    probability: float | None


def answers_about(span: Span, stored: Iterable[StoredAnswer]) -> dict[str, Answer]:
    """Returns a span's own answer to each question, or else those of the spans that overlap it."""
    own, overlapping = {}, dict[str, list[StoredAnswer]]()
    for one in stored:
        if (one.start, one.end) == span:
            own[one.question] = Answer(one.text, one.probability)
        elif one.start < span[1] and span[0] < one.end:
            overlapping.setdefault(one.question, []).append(one)
    return {question: _with_spans(found) for question, found in overlapping.items()} | own


def _with_spans(answers: list[StoredAnswer]) -> Answer:
    """Joins the newest analysis's answers. Each names its span, since it may not hold for ours."""
    newest = max(one.analysis for one in answers)
    kept = sorted(one for one in answers if one.analysis == newest)
    text = " ".join(f"{one.text} [{clock(one.start)} - {clock(one.end)}]" for one in kept)
    return Answer(text, kept[0].probability if len(kept) == 1 else None)
