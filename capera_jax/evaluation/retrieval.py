"""Runs the `recall` command, which measures how well `search` finds a captioned set's clips."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from capera_jax import families
from capera_jax.annotations.queries import Queries, by_video_id, read_queries
from capera_jax.annotations.records import SPLITS
from capera_jax.catalogue.embedder_choice import open_embedder
from capera_jax.catalogue.matching import Matcher
from capera_jax.catalogue.vectors import Vectors
from capera_jax.config.config_files import Config
from capera_jax.config.privacy import public_value
from capera_jax.config.reading import Overrides, flat_overrides, read_settings
from capera_jax.config.settings import DEFAULT_SIGLIP, Reason, Settings
from capera_jax.data import sentences
from capera_jax.data.datasets import Dataset
from capera_jax.data.event_embeddings import EventEmbeddings, PooledMoment, spans_of
from capera_jax.data.naming import data_set_name
from capera_jax.data.preparation import open_dataset
from capera_jax.data.retry import retry_on_corrupt_cache
from capera_jax.errors import first_few, refuse_if, translate_errors
from capera_jax.families.user_fields import refuse_fields
from capera_jax.inference.embedder import Embedder
from capera_jax.inference.presence import Presence
from capera_jax.media.spans import Span
from capera_jax.metrics.retrieval import RECALL_AT, recall_scores, retrieval_ranks
from capera_jax.parallel import hosts
from capera_jax.progress import ProgressBar
from capera_jax.storage.files import expanded

DIRECTIONS = {"text_to_video": "text to video", "video_to_text": "video to text"}
_DATA_FIELDS = ("name", "source", "skip_bad", "validation", "fps", "scene", "examples")
# No other field has an effect.
_FIELDS = {"cache_dir", "dtype", *(f"data.{name}" for name in _DATA_FIELDS)}
CLIPS_AT_ONCE = 32  # They share one matrix product, and so one pass over the queries.
log = logging.getLogger(__name__)


@translate_errors()
@retry_on_corrupt_cache
def recall(
    config: Config | None = None,
    *,
    split: str = "test",
    queries: str | Path | None = None,
    embedder: str | Path | None = None,
    overrides: Overrides = None,
) -> dict[str, Any]:
    """Searches a split's clips for their captions, and the captions for their clips.

    Args:
        config: A ConfigDict, the name of a packaged config, or a Python file, for its data set.
        split: "train", "val" or "test".
        queries: A file of sentences to use in place of the captions. Only the videos that it names
            are then searched, and each as a whole.
        embedder: The hub id or folder of a SigLIP. The default is that of `index`.
        overrides: Fields to set, such as `{"data.name": "folder", "data.source": "my_clips"}`.

    Returns:
        Recall at 1, 5 and 10 and the median rank, under "text_to_video" and "video_to_text".
    """
    settings = _data_settings(config or {}, overrides)
    refuse_if(split not in SPLITS, f"There is no split {split!r}. Choose train, val or test.")
    listed = read_queries(expanded(queries)) if queries else None
    dataset = _open_footage(settings, split)
    spans, texts, absent = _clips_and_sentences(dataset, split, listed)

    weights = str(embedder or DEFAULT_SIGLIP)
    siglip = open_embedder(weights, settings.cache_dir, flat_overrides(overrides).get("dtype"))
    embedded = EventEmbeddings.of(siglip, dataset.splits[split], spans, split)
    _check_readable(embedded, settings.data.skip_bad)
    texts = {index: own for index, own in texts.items() if index not in embedded.failed}
    by_clip = [clip for own in texts.values() for clip in own]
    vectors = sentences.embed_with(siglip, [text for clip in by_clip for text in clip])

    def clips() -> Iterator[list[PooledMoment]]:
        return (clip for index in texts for clip in embedded.clips(index))

    def score() -> dict[str, Any]:
        matcher = Matcher(Presence.of(siglip), sum(map(len, clips())))
        clip_of = np.repeat(np.arange(len(by_clip)), list(map(len, by_clip)))
        own = zip(clips(), np.split(vectors, np.flatnonzero(np.diff(clip_of)) + 1), strict=True)
        own_scores = np.concatenate([matcher.cosines(*pair).max(axis=0) for pair in own])
        scores = _scores_by_clip(matcher, clips(), vectors)
        ranks = retrieval_ranks(
            clip_of, own_scores, ProgressBar(scores, "ranking", len(by_clip), delay=5)
        )
        return dict(zip(DIRECTIONS, map(recall_scores, ranks), strict=True))

    return hosts.on_leader(score) | {
        "clips": len(by_clip),
        "queries": len(vectors),
        **_count_hard_queries(by_clip, siglip),
        "left_out": absent + len(embedded.failed),
        "settings": {
            "data": data_set_name(dataset, settings.data.source),
            "data_format": settings.data.name,
            "split": split,
            "queries": "file" if listed else "captions",
            "embedder": public_value("encoder.weights", weights),
            "precision": siglip.precision,
        },
    }


def format_recall(scores: Mapping[str, Any]) -> str:
    """Returns a table of what `recall` gives, with its settings above it and any caveats below."""
    columns = {f"recall_at_{k}": f"R@{k}" for k in RECALL_AT} | {"median_rank": "Median rank"}
    lines = [
        "{data}, {split} split, {embedder}".format_map(scores["settings"]),
        "{queries:,} queries, {clips:,} clips".format_map(scores),
        " " * 13 + "".join(f"{heading:>13}" for heading in columns.values()),
    ]
    for key, name in DIRECTIONS.items():
        lines.append(name + "".join(f"{scores[key][column]:13.1f}" for column in columns))
    caveats = {
        "shared_queries": "Queries that another clip has too, which ties count against",
        "truncated_queries": "Queries that are longer than SigLIP reads, and so are cut short",
        "left_out": "Videos left out",
    }
    lines += [f"{text}: {scores[key]:,}" for key, text in caveats.items() if scores[key]]
    return "\n".join(lines)


def _data_settings(config: Config, overrides: Overrides) -> Settings:
    """Returns the config's data set with the default model, which opens the videos of any split."""
    given = read_settings(config, overrides)
    unread = Reason("`recall` reads only the data set, and takes its SigLIP from --embedder")
    ignored = given.ignored_fields() | dict.fromkeys(
        flat_overrides(overrides).keys() - _FIELDS, unread
    )
    refuse_fields({name: ignored[name] for name in flat_overrides(overrides) if name in ignored})
    data = given.data.model_dump(include=set(_DATA_FIELDS))
    return read_settings({"cache_dir": given.cache_dir, "data": data})


def _open_footage(settings: Settings, split: str) -> Dataset:
    dataset = open_dataset(families.choose(settings))
    dataset.refuse_features("Retrieval")
    dataset.refuse_empty(split)
    return dataset


def _clips_and_sentences(
    dataset: Dataset, split: str, listed: Queries | None
) -> tuple[dict[int, list[Span]], dict[int, list[tuple[str, ...]]], int]:
    """Returns each video's spans, the sentences of each of its clips, and how many are missing."""
    videos, missing = list(dataset.splits[split].examples), dataset.left_out[split]
    if listed is None:
        spans = dict(enumerate(map(spans_of, videos)))
        texts = {i: [event.captions for event in video.events] for i, video in enumerate(videos)}
        return spans, texts, len(missing)
    by_id = by_video_id(listed, [*(video.id for video in videos), *missing], f"the {split} split")
    texts = {i: [tuple(by_id[video.id])] for i, video in enumerate(videos) if video.id in by_id}
    refuse_if(not texts, "All the videos that the queries name are missing or unreadable.")
    return {index: [] for index in texts}, texts, len(by_id) - len(texts)


def _scores_by_clip(
    matcher: Matcher, clips: Iterator[list[PooledMoment]], queries: Vectors
) -> Iterator[Float[np.ndarray, " queries"]]:
    """Yields, for each clip, the cosine of each query with the picture that matches it best."""
    while batch := list(itertools.islice(clips, CLIPS_AT_ONCE)):
        cosines = matcher.cosines(itertools.chain(*batch), queries)
        rows = [sum(len(own.frames) + len(own.close_ups) for own, _ in clip) for clip in batch]
        yield from (part.max(axis=0) for part in np.split(cosines, np.cumsum(rows)[:-1]))


def _check_readable(embedded: EventEmbeddings, skip_bad: bool) -> None:
    """Preparing only spot-checks a long video, so damage may first show when it is embedded."""
    if not (errors := [error.removesuffix(".") for error in embedded.failed.values()]):
        return
    found = f"{len(errors):,} of the videos cannot be read: {first_few(errors)}."
    refuse_if(
        not skip_bad or len(errors) == len(embedded.spans),
        f"{found}\nReplace them, or go on without them: --config.data.skip_bad=True",
    )
    log.warning("%s They are left out.", found)


def _count_hard_queries(by_clip: Sequence[Sequence[str]], siglip: Embedder) -> dict[str, int]:
    """Counts the queries that even a perfect model may miss."""
    texts = [text for clip in by_clip for text in clip]
    clips_with = Counter(text for clip in by_clip for text in set(map(str.lower, clip)))
    return {
        "shared_queries": sum(clips_with[text.lower()] > 1 for text in texts),
        "truncated_queries": siglip.count_too_long(texts),
    }
