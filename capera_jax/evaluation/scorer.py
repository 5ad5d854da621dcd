"""Captions a split, scores it, and writes the predictions, the scores and the report."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from capera_jax.annotations.records import Event
from capera_jax.config.privacy import public_value
from capera_jax.data.batches import evaluation_batches
from capera_jax.data.datasets import Dataset
from capera_jax.data.family_data import localiser_videos, split_layout, split_reader
from capera_jax.data.layouts import Layout
from capera_jax.data.naming import data_set_name
from capera_jax.data.timelines import WholeVideos
from capera_jax.errors import first_few
from capera_jax.evaluation.proposals import fit_windows, propose_events, with_events
from capera_jax.evaluation.report import report_page
from capera_jax.evaluation.result_files import ResultFiles
from capera_jax.evaluation.summary import cautions, format_samples
from capera_jax.inference.model import LoadedModel
from capera_jax.metrics import meteor
from capera_jax.metrics.baselines import blind_caption, seen_in_train
from capera_jax.metrics.corpus import cider_per_caption, corpus_scores
from capera_jax.metrics.dense import EventsByVideo, activitynet_scores, without_detection
from capera_jax.metrics.overlap import METRICS
from capera_jax.metrics.pairing import Prediction
from capera_jax.metrics.significance import paired_mean_test
from capera_jax.nn.variables import Variables
from capera_jax.parallel import hosts
from capera_jax.parallel.sharding import host_shard, put_host_shard, to_host
from capera_jax.storage.public_names import public_id

Scores = dict[str, Any]
# These fields of `decode` cannot change a score, so they are not recorded with it.
UNRECORDED = {"batch_size", "window", "longest_event", "frame_folders"}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scorer:
    """Scores one model on one split, with whichever variables it is given."""

    loaded: LoadedModel
    dataset: Dataset
    split: str
    layout: Layout
    videos: WholeVideos | None = None  # Only a model with a localiser reads whole videos.

    @classmethod
    def of(cls, loaded: LoadedModel, dataset: Dataset, split: str) -> Self:
        """Lays the split out for the model, and warns if its media is also in another split."""
        family = loaded.family
        layout = split_layout(family, dataset, split)
        videos = localiser_videos(family, dataset, split)
        if videos and (left_out := set(dataset.left_out[split])):
            # Damage may show in only one of a video's two readings, but both must leave it out.
            indices = {i for i, video in enumerate(videos.examples) if video.id in left_out}
            layout, videos = _without(layout, indices), _without(videos, indices)
        if shared := dataset.shared_media(split):
            log.warning(
                f"The same media lies in {split} and in another split: {first_few(shared)}. "
                "Keep each in one, or the scores will flatter the model."
            )
        return cls(loaded, dataset, split, layout, videos)

    def validate(self, variables: Variables) -> float:
        """Returns the split's CIDEr-D, and writes nothing."""
        predictions = self._predict(variables)
        log.info("%s", format_samples(_samples(predictions, 2)))
        return hosts.on_leader(lambda: _corpus_scores(predictions, with_meteor=False)["cider"])

    def evaluate(self, step: int, variables: Variables, output: Path, report: bool) -> Scores:
        """Scores the split, and writes the predictions, the scores and any report to `output`."""
        started = time.monotonic()
        predictions = self._predict(variables)
        seconds = time.monotonic() - started
        found = _by_video(self._predict_found_events(variables))
        on_host = to_host(variables) if report else {}

        def score_and_write() -> Scores:
            results, submission = ResultFiles(output, self.split), self._submission(predictions)
            results.keep_unscored(submission)
            blind = self._blind_predictions(predictions)
            per_caption = cider_per_caption([predictions, blind] if blind else [predictions])
            scores = self._scores(predictions, blind, found) | _over_blind(per_caption, predictions)
            scores |= self._leaks() | {"seconds": seconds, "settings": self._settings(step)}
            page = None
            if report:
                rows = list(zip(predictions, per_caption.T.tolist(), strict=True))
                page = report_page(
                    self.loaded, on_host, self.dataset, self.layout, scores, rows, found
                )
            dense_submission = self._activitynet_submission(found) if found else None
            results.write(submission, dense_submission, scores, page)
            return scores

        scores = hosts.on_leader(score_and_write)
        if report:
            for caution in cautions(scores):
                log.warning("%s", caution)
            log.info("Scores, predictions and report.html are in %s.", output)
        return scores

    def _predict(self, variables: Variables) -> list[Prediction]:
        predictor, examples = self.loaded.predictor, self.dataset.splits[self.split].examples
        events = [(examples[item.index].id, e) for item in self.layout.items for e in item.events]

        def contexts() -> Iterator[np.ndarray]:
            share = host_shard(predictor.mesh)
            for inputs, indices in evaluation_batches(self.layout, predictor.batch_size, share):
                encoded, _ = predictor.encode(variables, put_host_shard(inputs, predictor.mesh))
                yield from encoded[indices]

        label, hidden = f"captioning {self.split}", not hosts.is_leader()
        hypotheses = predictor.describe(variables, contexts())
        with_progress = tqdm(hypotheses, label, len(events), leave=False, delay=5, disable=hidden)
        return [
            Prediction(id, event, best.text)
            for (id, event), [best] in zip(events, with_progress, strict=True)
        ]

    def _predict_found_events(self, variables: Variables) -> list[Prediction]:
        """Captions the events that the model's localiser finds, if it has one."""
        if not (self.videos and self.loaded.finder):
            return []
        spans = propose_events(self.loaded.finder, variables, self.videos)
        dataset = with_events(self.dataset, self.split, spans)
        layout = split_layout(self.loaded.family, dataset, self.split)
        return replace(self, dataset=dataset, layout=layout)._predict(variables)

    @property
    def _left_out(self) -> list[str]:
        return self.dataset.left_out.get(self.split, [])

    def _submission(self, predictions: Sequence[Prediction]) -> Any:
        """Returns COCO's results for whole clips, and ActivityNet's format for timed events."""
        videos = _by_video(predictions)
        if self.dataset.name != "activitynet" and len(videos) == len(predictions):
            return [{"image_id": p.id, "caption": p.caption} for p in predictions]
        return self._activitynet_submission(videos)

    def _activitynet_submission(self, videos: EventsByVideo) -> dict[str, Any]:
        return {
            "version": "VERSION 1.0",
            "results": {
                id: [{"timestamp": [e.start, e.end], "sentence": e.captions[0]} for e in events]
                for id, events in videos.items()
            },
            "external_data": {"used": True, "details": "Pretrained visual features."},
            "left_out": self._left_out,
        }

    def _blind_predictions(self, predictions: Sequence[Prediction]) -> list[Prediction]:
        """Gives every event the most typical training caption, if there are training captions."""
        train = self.dataset.splits["train"]
        if not train.examples:
            return []
        captions = (event.captions for event in train.events())
        sentence = self.dataset.cache.value("blind", lambda: blind_caption(captions))
        return [replace(prediction, caption=sentence) for prediction in predictions]

    def _scores(
        self, predictions: Sequence[Prediction], blind: Sequence[Prediction], found: EventsByVideo
    ) -> Scores:
        with meteor.one_process():
            scores = self._by_protocol(predictions, found)
            if blind:
                sentence = blind[0].caption
                baseline = self._by_protocol(blind, self._equal_windows(sentence))
                keys = [key for key in (*METRICS, "activitynet", "dense") if key in baseline]
                scores["blind"] = {key: baseline[key] for key in keys} | {"caption": sentence}
        return scores | {"left_out": len(self._left_out), "samples": _samples(predictions, 6)}

    def _leaks(self) -> Scores:
        dataset = self.dataset
        train, scored = dataset.splits["train"], dataset.splits[self.split]
        leaks: Scores = {"shared_media": len(dataset.shared_media(self.split))}
        if train.examples:
            leaks["seen_in_train"] = dataset.cache.value(
                "seen", lambda: seen_in_train(scored.captions(), train.captions()), self.split
            )
        return leaks

    def _by_protocol(self, predictions: Sequence[Prediction], found: EventsByVideo) -> Scores:
        scores = _corpus_scores(predictions)
        references = self.dataset.references.get(self.split)
        if self.videos and not references:
            references = [{video.id: video.events for video in self.videos.examples}]
        if not references:
            return scores
        on_true_segments = _by_video(predictions)
        scored = on_true_segments.keys() | found.keys()
        present = [{id: file[id] for id in file if id in scored} for file in references]
        # The true segments were given, not detected, so they get no detection scores.
        scores["activitynet"] = without_detection(activitynet_scores(on_true_segments, present))
        if found:
            scores["dense"] = activitynet_scores(found, present)
        return scores

    def _equal_windows(self, sentence: str) -> EventsByVideo:
        if not self.videos:
            return {}
        windows = fit_windows(split_reader(self.loaded.family, self.dataset, "train").examples)
        videos = (self.videos.examples[item.index] for item in self.videos.items)
        return {v.id: [Event(*span, (sentence,)) for span in windows(v.duration)] for v in videos}

    def _settings(self, step: int) -> dict[str, Any]:
        settings, supplied = self.loaded.settings, bool(self.dataset.feature_width)
        prompt = getattr(self.loaded.family.options, "prompt", None)
        weights = public_value("encoder.weights", settings.encoder.weights)
        return {
            "protocol": "corpus",
            "data": data_set_name(self.dataset, settings.data.source),
            "data_format": settings.data.name,
            "split": self.split,
            "step": step,
            "seed": settings.seed,
            "frames": None if supplied else settings.data.frames,
            "encoder_weights": None if supplied else weights,
            **({"prompt": prompt} if prompt else {}),
            **({"density": settings.localiser.density} if self.videos else {}),
        } | settings.decode.model_dump(exclude=UNRECORDED)


def _without(layout: Any, indices: set[int]) -> Any:
    return replace(layout, items=[item for item in layout.items if item.index not in indices])


def _corpus_scores(predictions: Sequence[Prediction], with_meteor: bool = True) -> Scores:
    captions = {str(i): prediction.caption for i, prediction in enumerate(predictions)}
    references = {str(i): prediction.event.captions for i, prediction in enumerate(predictions)}
    videos = {str(i): prediction.id for i, prediction in enumerate(predictions)}
    return corpus_scores(captions, references, meteor=with_meteor, videos=videos)


def _over_blind(
    per_caption: Float[np.ndarray, "runs captions"], predictions: Sequence[Prediction]
) -> Scores:
    """Tests the model's CIDEr-D, in the first row, against the blind baseline's in the second."""
    videos = [prediction.id for prediction in predictions]
    if len(per_caption) < 2 or len(set(videos)) < 2:
        return {}
    return {"over_blind": paired_mean_test(per_caption[::-1], videos)}


def _samples(predictions: Sequence[Prediction], count: int) -> list[dict[str, str]]:
    """Returns a few captions from across the split, each with one of its references."""
    chosen = predictions[:: max(len(predictions) // count, 1)][:count]
    return [
        {"id": public_id(p.id), "caption": p.caption, "reference": p.event.captions[0]}
        for p in chosen
    ]


def _by_video(predictions: Sequence[Prediction]) -> dict[str, list[Event]]:
    videos: dict[str, list[Event]] = {}
    for p in predictions:
        videos.setdefault(p.id, []).append(replace(p.event, captions=(p.caption,)))
    return videos
