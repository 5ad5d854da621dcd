"""Scores anyone's predictions under one of the three protocols. Metrics are multiplied by 100."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from capera_jax.annotations import readers
from capera_jax.annotations.records import Annotation, Annotations
from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.metrics import pairing
from capera_jax.metrics.baselines import seen_in_train
from capera_jax.metrics.corpus import caption_statistics, corpus_scores, metrics_from_statistics
from capera_jax.metrics.dense import (
    EVENT_METRICS,
    EventsByVideo,
    activitynet_scores,
    scores_by_video,
)
from capera_jax.metrics.overlap import METRICS
from capera_jax.metrics.pairing import Prediction
from capera_jax.storage.public_names import public_id
from capera_jax.text.cider import Words
from capera_jax.text.ptb import tokenize

log = logging.getLogger(__name__)

PROTOCOLS = ("corpus", "activitynet", "paragraph")
PER_CLIP_HEADINGS = ("id,start,end,caption,bleu_1,", "id,bleu_1,bleu_2,")


def score(
    predictions: readers.CaptionSource | list[Any],
    references: readers.CaptionSource | Sequence[readers.CaptionSource],
    *,
    split: str | None = None,
    protocol: str = "corpus",
) -> dict[str, Any]:
    """Scores anyone's captions: BLEU-1 to 4, METEOR, ROUGE-L and CIDEr-D, times 100.

    Args:
        predictions: COCO results or an ActivityNet submission, as a file or loaded; or
            {id: caption}.
        references: One or several: a caption file of any format in docs/annotations.md, a data
            set's folder, or {id: captions}.
        split: The split to take. Where the references state none, it is the one that training
            assigns, or all of them if all are predicted.
        protocol: "corpus" scores the whole split at once, each event against its own captions.
            "activitynet" is the official protocol of 2018, which pairs events by overlap; it adds
            detection's precision, recall and F1, and SODA_c. "paragraph" joins a video's sentences.
    """
    return Scoring.of(predictions, references, split, protocol).scores()


@dataclass(frozen=True)
class Scoring:
    """Predictions and references that have been read, and the protocol that pairs them."""

    predicted: readers.Predictions
    references: Sequence[readers.References]
    protocol: str

    @classmethod
    def of(cls, predictions: Any, references: Any, split: str | None, protocol: str) -> Self:
        """Reads both sides. The arguments are those of `score`."""
        if protocol not in PROTOCOLS:
            raise InputError(f"There is no protocol {protocol!r}. Use {', '.join(PROTOCOLS)}.")
        sources = references if isinstance(references, list | tuple) else [references]
        refuse_if(not sources, "There are no references. Give at least one file.")
        predicted = readers.read_predictions(predictions)
        repair = protocol == "corpus"  # The official scorer takes events as they are written.
        files = [
            readers.read_references(source, split, repair, predicted.videos.keys())
            for source in sources
        ]
        return cls(predicted, files, protocol)

    @cached_property
    def pairs(self) -> list[Prediction]:
        """The predictions with their references, under the corpus or the paragraph protocol."""
        files = [file.videos for file in self.references]
        if self.protocol == "paragraph":
            return pairing.by_paragraph(self.predicted.videos, files)
        videos, predicted = pairing.merge_references(files), self.predicted.videos
        if advice := " ".join(file.advice for file in self.references).strip():
            excused = {name for name, video in videos.items() if video.may_be_absent}
            excused = (excused | self.predicted.left_out) - predicted.keys()
            pairing.check_ids(predicted, [name for name in videos if name not in excused], advice)
        return pairing.by_span(self.predicted, videos)

    def scores(self) -> dict[str, Any]:
        """Returns the scores of the whole split, as `score` does."""
        if self.protocol == "activitynet":
            scores = activitynet_scores(*self._timed_events)
        else:
            keyed = self._keyed_pairs()
            predicted = {key: pair.caption for key, pair in keyed.items()}
            references = {key: pair.event.captions for key, pair in keyed.items()}
            videos = {key: pair.id for key, pair in keyed.items()}
            scores = corpus_scores(predicted, references, words=self._words, videos=videos)
        return scores | {"protocol": self.protocol} | self.count_left_out() | self._seen_in_train()

    def per_clip(self) -> list[dict[str, Any]]:
        """Returns the scores of each caption, or of each video if the protocol scores those."""
        if self.protocol == "activitynet":
            keys = [*METRICS, *EVENT_METRICS, "events"]
            videos = scores_by_video(*self._timed_events)
            return [
                {"id": public_id(name)} | {key: row[key] for key in keys}
                for name, row in videos.items()
            ]
        rows = []
        for pair, counts in zip(
            self.pairs, caption_statistics([self.pairs], self._words)[0], strict=True
        ):
            scores, event = metrics_from_statistics(counts.tolist()), pair.event
            span = {"start": event.start, "end": event.end if event.end < math.inf else None}
            metrics = {key: scores.get(key) for key in METRICS}
            rows.append({"id": public_id(pair.id)} | span | {"caption": pair.caption} | metrics)
        return rows

    def count_left_out(self) -> dict[str, int]:
        """Counts and warns of the unpredicted videos. Only the corpus protocol leaves them out."""
        videos = {name: None for file in self.references for name in file.videos}
        left_out = [name for name in videos if name not in self.predicted.videos]
        if self.protocol != "corpus" or not left_out:
            return {}
        log.warning(
            "%d of %d videos are left out: %s.", len(left_out), len(videos), first_few(left_out)
        )
        return {"left_out": len(left_out)}

    def _seen_in_train(self) -> dict[str, float]:
        files, ids = self.references, self.predicted.videos.keys()
        training = [video for file in files for video in file.training]
        scored = [video for file in files for name, video in file.videos.items() if name in ids]
        if not training or any(video.split == "train" for video in scored):
            return {}
        return {"seen_in_train": seen_in_train(_captions(scored), _captions(training))}

    def _keyed_pairs(self) -> dict[str, Prediction]:
        """Gives each pair a unique key. The interval's resamples follow the order of the keys."""
        if self.protocol == "paragraph":
            return {pair.id: pair for pair in self.pairs}
        videos = itertools.groupby(self.pairs, lambda pair: pair.id)
        return {f"{name}#{n}": pair for name, pairs in videos for n, pair in enumerate(pairs)}

    @property
    def _words(self) -> Words:
        return pairing.paragraph_words if self.protocol == "paragraph" else tokenize

    @property
    def _timed_events(self) -> tuple[EventsByVideo, list[EventsByVideo]]:
        return _events(self.predicted.videos), [_events(file.videos) for file in self.references]


def _events(videos: Annotations) -> EventsByVideo:
    return {name: video.events for name, video in videos.items()}


def _captions(videos: Iterable[Annotation]) -> Iterator[str]:
    return (text for video in videos for event in video.events for text in event.captions)
