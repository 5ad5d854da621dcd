"""Captions a split, scores it, and writes the predictions, the scores and the report."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from capera_jax import hosts
from capera_jax.annotations.records import Event
from capera_jax.data.batches import evaluation_batches
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Layout
from capera_jax.metrics import meteor
from capera_jax.metrics.blind import blind_caption
from capera_jax.metrics.corpus import corpus_scores
from capera_jax.metrics.dense import activitynet_scores
from capera_jax.metrics.overlap import METRICS
from capera_jax.models.array_types import Variables
from capera_jax.report import paper
from capera_jax.report.evaluation import evaluation_page
from capera_jax.report.results import score_each
from capera_jax.report.summary import format_samples
from capera_jax.runs.assembly import Assembly
from capera_jax.runs.config import dotted
from capera_jax.runs.result_files import ResultFiles
from capera_jax.sharding import host_share, put_share, to_host
from capera_jax.training.logs import read_rows

Scores = dict[str, Any]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    id: str
    event: Event
    caption: str


@dataclass(frozen=True)
class Scorer:
    assembly: Assembly
    dataset: Dataset
    split: str
    layout: Layout

    def validate(self, variables: Variables) -> float:
        """CIDEr-D alone, and nothing is written."""
        predictions = self._predict(variables)
        log.info("%s", format_samples(_samples(predictions, 2)))
        return hosts.once(lambda: _corpus_scores(predictions, with_meteor=False)["cider"])

    def evaluate(self, step: int, variables: Variables, output: Path, report: bool) -> Scores:
        """`output` gets the predictions, the scores and perhaps the report, all at once."""
        started = time.monotonic()
        predictions = self._predict(variables)
        seconds = time.monotonic() - started
        on_host = to_host(variables) if report else {}

        def score() -> Scores:
            results, submission = ResultFiles(output, self.split), self._submission(predictions)
            results.keep_unscored(submission)
            scores = self._scores(predictions)
            scores |= {"seconds": seconds, "settings": self._settings(step)}
            page = self._report(on_host, scores, predictions) if report else None
            results.write(submission, scores, page)
            return scores

        scores = hosts.once(score)
        if report:
            log.info("Scores, predictions and report.html are in %s.", output)
        return scores

    def _predict(self, variables: Variables) -> list[Prediction]:
        predictor, examples = self.assembly.predictor, self.dataset.splits[self.split].examples
        events = [(examples[item.index].id, e) for item in self.layout.items for e in item.events]

        def contexts() -> Iterator[np.ndarray]:
            share = host_share(predictor.mesh)
            for inputs, places in evaluation_batches(self.layout, predictor.batch_size, share):
                encoded, _ = predictor.encode(variables, put_share(inputs, predictor.mesh))
                yield from encoded[places]

        label, hidden = f"captioning {self.split}", not hosts.leads()
        said = predictor.describe(variables, contexts())
        counted = tqdm(said, label, len(events), leave=False, delay=5, disable=hidden)
        return [
            Prediction(id, event, best.text)
            for (id, event), [best] in zip(events, counted, strict=True)
        ]

    @property
    def _left_out(self) -> list[str]:
        return self.dataset.left_out.get(self.split, [])

    def _submission(self, predictions: Sequence[Prediction]) -> Any:
        """COCO's results for whole clips; ActivityNet's submission format for events."""
        videos = _by_video(predictions)
        if self.dataset.name != "activitynet" and len(videos) == len(predictions):
            return [{"image_id": p.id, "caption": p.caption} for p in predictions]
        return {
            "version": "VERSION 1.0",
            "results": {
                id: [{"timestamp": [e.start, e.end], "sentence": e.captions[0]} for e in events]
                for id, events in videos.items()
            },
            "external_data": {"used": True, "details": "Pretrained visual features."},
            "left_out": self._left_out,
        }

    def _scores(self, predictions: Sequence[Prediction]) -> Scores:
        train = self.dataset.splits["train"]
        with meteor.one_process():
            scores = self._both_protocols(predictions)
            if train.examples:
                captions = (event.captions for event in train.events())
                sentence = self.dataset.derived.value("blind", lambda: blind_caption(captions))
                blind = self._both_protocols([replace(p, caption=sentence) for p in predictions])
                kept = {k: blind[k] for k in (*METRICS, "activitynet") if k in blind}
                scores["blind"] = kept | {"caption": sentence}
        return scores | {"left_out": len(self._left_out), "samples": _samples(predictions, 6)}

    def _both_protocols(self, predictions: Sequence[Prediction]) -> Scores:
        scores = _corpus_scores(predictions)
        if references := self.dataset.references.get(self.split):
            videos = _by_video(predictions)
            present = [{id: file[id] for id in file if id in videos} for file in references]
            scores["activitynet"] = activitynet_scores(videos, present)
        return scores

    def _settings(self, step: int) -> dict[str, Any]:
        settings, supplied = self.assembly.settings, bool(self.dataset.feature_width)
        prompt = getattr(self.assembly.family.options, "prompt", None)
        return {
            "protocol": "corpus",
            "data": settings.data.name,
            "split": self.split,
            "step": step,
            "seed": settings.seed,
            "frames": None if supplied else settings.data.frames,
            "encoder_weights": None if supplied else settings.encoder.weights,
            **({"prompt": prompt} if prompt else {}),
        } | settings.decode.model_dump(exclude={"batch_size", "window", "frame_folders"})

    def _report(
        self, variables: Variables, scores: Scores, predictions: Sequence[Prediction]
    ) -> str:
        family, split, items = (
            self.assembly.family,
            self.dataset.splits[self.split],
            self.layout.items,
        )
        captions = [prediction.caption for prediction in predictions]
        results = score_each(
            split.examples, items, captions, scores.get("blind", {}).get("caption")
        )
        listed = len({item.index for item in items}) + len(self._left_out)
        return evaluation_page(
            scores=scores,
            results=results,
            media=None if self.dataset.feature_width else split.media,
            history=read_rows(self.assembly.workdir.path),
            fields=dotted(self.assembly.settings),
            paper=paper.comparable(family.nearest_paper(), self.dataset.name, self.split, listed),
            stories=family.memory_figures(variables, self.layout, results),
        )


def _corpus_scores(predictions: Sequence[Prediction], with_meteor: bool = True) -> Scores:
    captions = {str(i): prediction.caption for i, prediction in enumerate(predictions)}
    references = {str(i): prediction.event.captions for i, prediction in enumerate(predictions)}
    return corpus_scores(captions, references, meteor=with_meteor)


def _samples(predictions: Sequence[Prediction], count: int) -> list[dict[str, str]]:
    """A few captions from across a split, each with a true one."""
    chosen = predictions[:: max(len(predictions) // count, 1)][:count]
    return [{"id": p.id, "caption": p.caption, "reference": p.event.captions[0]} for p in chosen]


def _by_video(predictions: Sequence[Prediction]) -> dict[str, list[Event]]:
    videos: dict[str, list[Event]] = {}
    for p in predictions:
        videos.setdefault(p.id, []).append(replace(p.event, captions=(p.caption,)))
    return videos
