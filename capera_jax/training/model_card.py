"""An export's README.md: what the model is, how it scored, and what it may be used for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from capera_jax.config.privacy import WITHHELD, public_value
from capera_jax.config.provenance import Provenance
from capera_jax.config.settings import Settings
from capera_jax.evaluation.summary import (
    cautions,
    event_columns,
    event_rows,
    facts,
    scored_rows,
    search_of,
)
from capera_jax.metrics.overlap import METRICS
from capera_jax.models.registry import licence
from capera_jax.pages.rendering import render
from capera_jax.text.vocabulary import WORDS
from capera_jax.weights.tensors import RANDOM


def model_card(
    settings: Settings,
    provenance: Provenance,
    step: int,
    scores: Sequence[Mapping[str, Any]],
    *,
    data: str = "",
    holds_captions: bool = False,
    holds_words: bool = False,
    holds_embeddings: bool = False,
) -> str:
    """Returns the card as Markdown. It is made to be shared, so it holds no path.

    Args:
        settings: The model's settings.
        provenance: What the run knew of its data and weights.
        step: The exported step.
        scores: The run's scores at that step, for each split that has any.
        data: The name of the training data, if it is known.
        holds_captions: Whether the export holds the training captions themselves.
        holds_words: Whether its vocabulary was made from them.
        holds_embeddings: Whether its variables hold an embedding of each of them.
    """
    return render(
        __package__,
        "model_card.md",
        settings=settings,
        provenance=provenance,
        step=step,
        data=data,
        holds_captions=holds_captions,
        holds_words=holds_words,
        holds_embeddings=holds_embeddings,
        parts=list(_parts(settings, provenance)),
        search=search_of(settings.decode.model_dump()),
        splits=scores,
        metrics=METRICS,
        event_columns=event_columns,
        scored_rows=scored_rows,
        event_rows=event_rows,
        search_of=search_of,
        facts=facts,
        cautions=cautions,
    )


def _parts(settings: Settings, provenance: Provenance) -> Iterator[tuple[str, str, str]]:
    """Yields each part that the model has from other people, with its source and its licence."""
    is_whole_model = provenance.decoder_sizes is not None
    sources = {
        "Model" if is_whole_model else "Backbone": ("encoder.weights", settings.encoder.weights),
        "Decoder": ("decoder.weights", settings.decoder.weights),
        "Tokenizer": ("decoder.tokenizer", settings.decoder.tokenizer),
    }
    if provenance.feature_width:
        del sources["Backbone"]
    if is_whole_model:
        del sources["Decoder"], sources["Tokenizer"]
    for part, (field, source) in sources.items():
        if source not in (RANDOM, WORDS):
            shown = public_value(field, provenance.source(source))
            yield part, "A local file" if shown == WITHHELD else shown, licence(source)
    if settings.train.start_from:
        yield "Earlier run", "A local folder", "Those of its own weights and data"
