"""Captions a split, scores it, and writes both down."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from capera_jax import files, hosts
from capera_jax.annotations.records import Event
from capera_jax.data.batches import evaluation_batches
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Layout
from capera_jax.decoding.predictor import Predictor
from capera_jax.metrics import meteor, scoring
from capera_jax.metrics.blind import blind_caption
from capera_jax.models.array_types import Variables
from capera_jax.sharding import host_share, put_share


@dataclass(frozen=True)
class Prediction:
    id: str
    event: Event
    caption: str


def corpus_scores(predictions: Sequence[Prediction], with_meteor: bool = True) -> dict[str, Any]:
    captions = {str(i): prediction.caption for i, prediction in enumerate(predictions)}
    references = {str(i): prediction.event.captions for i, prediction in enumerate(predictions)}
    return scoring.corpus_scores(captions, references, meteor=with_meteor)


def samples(predictions: Sequence[Prediction], count: int) -> str:
    """A few captions from across a split, each above a true one."""
    chosen = predictions[:: max(len(predictions) // count, 1)][:count]
    return "\n".join(
        f"{p.id}\n  model: {p.caption}\n  truth: {' '.join(p.event.captions[0].split())}"
        for p in chosen
    )


@dataclass(frozen=True)
class Scorer:
    config: ConfigDict
    dataset: Dataset
    predictor: Predictor

    def predict(self, variables: Variables, split: str, layout: Layout) -> list[Prediction]:
        predictor, examples = self.predictor, self.dataset.splits[split].examples
        events = [(examples[item.index].id, e) for item in layout.items for e in item.events]

        def contexts() -> Iterator[np.ndarray]:
            share = host_share(predictor.mesh)
            for inputs, places in evaluation_batches(layout, predictor.batch_size, share):
                yield from predictor.encode(variables, put_share(inputs, predictor.mesh))[0][places]

        shown = {"leave": False, "delay": 5, "disable": not hosts.leads()}
        said = tqdm(
            predictor.describe(variables, contexts()), f"captioning {split}", len(events), **shown
        )
        return [
            Prediction(id, event, caption)
            for (id, event), (caption, _) in zip(events, said, strict=True)
        ]

    @cached_property
    def blind_caption(self) -> str | None:
        if not (train := self.dataset.splits["train"]).examples:
            return None
        captions = (event.captions for event in train.events())
        return self.dataset.derived.value("blind", lambda: blind_caption(captions))

    def evaluate(
        self, variables: Variables, step: int, split: str, layout: Layout, output: Path
    ) -> tuple[dict[str, Any], list[Prediction]]:
        """Writes predictions/<split>.json, and only then scores/<split>.json."""
        started = time.monotonic()
        predictions = self.predict(variables, split, layout)
        seconds = time.monotonic() - started
        return hosts.once(
            lambda: self._write(predictions, seconds, step, split, output)
        ), predictions

    def _write(
        self, predictions: Sequence[Prediction], seconds: float, step: int, split: str, output: Path
    ) -> dict[str, Any]:
        files.write_json(
            output / "predictions" / f"{split}.json", self._results(predictions, split)
        )

        with meteor.one_process():
            scores = self._both_protocols(predictions, split)
            if sentence := self.blind_caption:
                same = [replace(prediction, caption=sentence) for prediction in predictions]
                blind = self._both_protocols(same, split)
                kept = {k: blind[k] for k in (*scoring.METRICS, "activitynet") if k in blind}
                scores["blind"] = kept | {"caption": sentence}
        scores["left_out"] = len(self.dataset.left_out.get(split, ()))
        scores["seconds"] = seconds
        scores["settings"] = self._settings(step, split)
        files.write_json(output / "scores" / f"{split}.json", scores)
        return scores

    def _results(self, predictions: Sequence[Prediction], split: str) -> Any:
        """COCO's results for whole clips; ActivityNet's submission format for events."""
        videos = by_video(predictions)
        if self.dataset.name != "activitynet" and len(videos) == len(predictions):
            return [{"image_id": p.id, "caption": p.caption} for p in predictions]
        return {
            "version": "VERSION 1.0",
            "results": {
                id: [{"timestamp": [e.start, e.end], "sentence": e.captions[0]} for e in events]
                for id, events in videos.items()
            },
            "external_data": {"used": True, "details": "Pretrained visual features."},
            "left_out": list(self.dataset.left_out.get(split, ())),
        }

    def _both_protocols(self, predictions: Sequence[Prediction], split: str) -> dict[str, Any]:
        scores = corpus_scores(predictions)
        if references := self.dataset.references.get(split):
            videos = by_video(predictions)
            present = [{id: file[id] for id in file if id in videos} for file in references]
            scores["activitynet"] = scoring.activitynet_scores(videos, present)
        return scores

    def _settings(self, step: int, split: str) -> dict[str, Any]:
        config, supplied = self.config, bool(self.dataset.feature_width)
        return {
            "protocol": "corpus",
            "data": config.data.name,
            "split": split,
            "step": step,
            "seed": config.seed,
            "frames": None if supplied else config.data.frames,
            "encoder_weights": None if supplied else config.encoder.weights,
            "beam_size": config.decode.beam_size,
            "max_length": config.decode.max_length,
            "length_penalty": config.decode.length_penalty,
            "consensus": config.decode.consensus,
            "temperature": config.decode.temperature,
        }


def by_video(predictions: Sequence[Prediction]) -> dict[str, list[Event]]:
    videos: dict[str, list[Event]] = {}
    for p in predictions:
        videos.setdefault(p.id, []).append(replace(p.event, captions=(p.caption,)))
    return videos


def summary(scores: dict[str, Any]) -> str:
    """The scores as a table, under all that is needed to read them rightly."""
    settings = scores["settings"]
    search = "consensus of {consensus}" if settings["consensus"] else "beam {beam_size}"
    lines = [("{data} {split}, step {step}, " + search).format(**settings)]
    if settings["encoder_weights"] == "random":
        lines.append("The backbone began with RANDOM weights, not pretrained ones.")
    return "\n".join([*lines, scoring.format_scores(scores)])
