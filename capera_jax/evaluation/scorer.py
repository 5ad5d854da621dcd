"""Captions a split, scores it, and writes the predictions, the scores and the report."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from capera_jax.annotations.records import Event
from capera_jax.config.privacy import public_value
from capera_jax.data.batches import evaluation_batches
from capera_jax.data.datasets import Dataset
from capera_jax.data.family_data import localiser_videos, split_layout, split_reader
from capera_jax.data.layouts import Layout
from capera_jax.data.naming import data_set_name
from capera_jax.data.timelines import WholeVideos
from capera_jax.errors import first_few
from capera_jax.evaluation.ablations import ablated_layout
from capera_jax.evaluation.loss import LossMeter, cached_tokens
from capera_jax.evaluation.prediction_scores import (
    Scores,
    named_rows,
    paired_test,
    samples_of,
    scores_of,
    within_videos,
)
from capera_jax.evaluation.proposals import fit_windows, propose_events, with_events
from capera_jax.evaluation.report import report_page
from capera_jax.evaluation.result_files import ResultFiles
from capera_jax.evaluation.siglip_score import SiglipScorer
from capera_jax.evaluation.submissions import activitynet_submission, by_video, submission
from capera_jax.evaluation.summary import cautions, format_samples
from capera_jax.inference.model import LoadedModel
from capera_jax.metrics import meteor
from capera_jax.metrics.baselines import blind_caption, seen_in_train
from capera_jax.metrics.classes import by_class
from capera_jax.metrics.corpus import cider_per_caption
from capera_jax.metrics.dense import EventsByVideo, activitynet_scores, without_detection
from capera_jax.metrics.overlap import METRICS
from capera_jax.metrics.pairing import Prediction
from capera_jax.nn.variables import Variables
from capera_jax.parallel import hosts
from capera_jax.parallel.sharding import host_shard, put_host_shard, to_host
from capera_jax.progress import ProgressBar

# These fields of `decode` cannot change a score, so they are not recorded with it.
UNRECORDED = {"batch_size", "window", "longest_event", "frame_folders"}
log = logging.getLogger(__name__)


class Captioned(NamedTuple):
    """What one pass of the model over a split gives."""

    predictions: list[Prediction]
    loss: float | None
    seconds: float  # It is the time for the captions of the true segments alone.
    found: EventsByVideo  # It holds the captions of any localiser's events.


@dataclass(frozen=True)
class Scorer:
    """Scores one model on one split, with whichever variables it is given."""

    loaded: LoadedModel
    dataset: Dataset
    split: str
    layout: Layout
    videos: WholeVideos | None = None  # Only a model with a localiser reads whole videos.
    ablation: str = ""  # If it names one, the captioner's inputs undergo it.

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

    def validate(self, variables: Variables) -> dict[str, float]:
        """Returns the split's `val_cider` and any `val_loss`, and writes nothing."""
        predictions, loss, *_ = self._predict(variables)
        log.info("%s", format_samples(samples_of(predictions, 2)))
        cider = hosts.on_leader(lambda: scores_of(predictions, with_meteor=False)["cider"])
        return {"val_cider": cider} | ({} if loss is None else {"val_loss": loss})

    def evaluate(
        self,
        step: int,
        variables: Variables,
        output: Path,
        report: bool,
        ablations: Sequence[str] = (),
        siglip: SiglipScorer | None = None,
    ) -> Scores:
        """Scores the split, and writes the predictions, the scores and any report to `output`."""
        results, proposed = ResultFiles(output, self.split), self._on_found_events(variables)
        plain = self._caption(variables, proposed)
        ours = submission(plain.predictions, self.dataset.name, self._left_out)
        hosts.on_leader(lambda: results.keep_unscored(ours))
        ablated = {
            name: replace(self, ablation=name)._caption(variables, proposed) for name in ablations
        }
        by_siglip = self._siglip_scores(siglip, plain.predictions) if siglip else {}
        on_host = to_host(variables) if report else {}

        def score_and_write() -> Scores:
            if others := self._ablated_submissions(ablated):
                results.keep_unscored(ours, others)
            predictions, found = plain.predictions, plain.found
            with meteor.one_process(start_now=True):  # Java loads its tables while we count.
                blind, leaks = self._blind_predictions(predictions), self._leaks()
                per_caption = cider_per_caption([predictions, blind] if blind else [predictions])
                scores = self._scores(plain, blind, per_caption) | by_siglip
                if ablated:
                    scores["ablations"] = {
                        name: self._ablation_scores(run, plain) for name, run in ablated.items()
                    }
            scores |= leaks | {"seconds": plain.seconds, "settings": self._settings(step)}
            page = None
            if report:
                rows = list(zip(predictions, per_caption[0].tolist(), self._labels(), strict=True))
                page = report_page(
                    self.loaded, on_host, self.dataset, self.layout, scores, rows, found
                )
            dense_submission = activitynet_submission(found, self._left_out) if found else None
            results.write(ours, dense_submission, scores, page, others)
            return scores

        scores = hosts.on_leader(score_and_write)
        if report:
            for caution in cautions(scores):
                log.warning("%s", caution)
            log.info("Scores, predictions and report.html are in %s.", output)
        return scores

    def _caption(self, variables: Variables, proposed: Self | None) -> Captioned:
        """Captions the true segments, and the events of any scorer from `_on_found_events`."""
        captioned = self._predict(variables)
        if not proposed:
            return captioned
        found = replace(proposed, ablation=self.ablation)._predict(variables, with_loss=False)
        return captioned._replace(found=by_video(found.predictions))

    def _predict(self, variables: Variables, with_loss: bool = True) -> Captioned:
        loaded, examples = self.loaded, self.dataset.splits[self.split].examples
        predictor, layout = loaded.predictor, self.layout
        if self.ablation:
            layout = ablated_layout(self.ablation, layout, loaded.family, self.dataset, self.split)
        events = [(examples[item.index].id, e) for item in layout.items for e in item.events]
        meter = None
        # An untrained model's replies continue an opening, which the references do not have.
        if with_loss and loaded.family.components.provenance.trained:
            limit, scored = loaded.settings.decoder.max_tokens, [event for _, event in events]
            references = cached_tokens(self.dataset.cache, predictor.vocabulary, scored, limit)
            meter = LossMeter(predictor, variables, references)

        def contexts() -> Iterator[np.ndarray]:
            share = host_shard(predictor.mesh)
            for inputs, indices in evaluation_batches(layout, predictor.batch_size, share):
                encoded, _ = predictor.encode(variables, put_host_shard(inputs, predictor.mesh))
                yield from encoded[indices]

        started, hidden = time.monotonic(), not hosts.is_leader()
        label = f"captioning {self.split}" + (f" ({self.ablation})" if self.ablation else "")
        hypotheses = predictor.describe(variables, meter.watch(contexts()) if meter else contexts())
        counted = ProgressBar(hypotheses, label, len(events), leave=False, delay=5, disable=hidden)
        predictions = [
            Prediction(id, event, best.text)
            for (id, event), [best] in zip(events, counted, strict=True)
        ]
        seconds = time.monotonic() - started - (meter.seconds if meter else 0)
        return Captioned(predictions, meter.mean() if meter else None, seconds, {})

    def _on_found_events(self, variables: Variables) -> Self | None:
        """Returns a scorer of the events that the model's localiser finds, if it has one."""
        if not (self.videos and self.loaded.finder):
            return None
        spans = propose_events(self.loaded.finder, variables, self.videos)
        dataset = with_events(self.dataset, self.split, spans)
        layout = split_layout(self.loaded.family, dataset, self.split)
        return replace(self, dataset=dataset, layout=layout)

    @property
    def _left_out(self) -> list[str]:
        return self.dataset.left_out.get(self.split, [])

    def _ablated_submissions(self, ablated: Mapping[str, Captioned]) -> dict[str, Any]:
        """Returns the ablations' predictions, by the endings of their files."""
        by_ending = {}
        for name, run in ablated.items():
            by_ending[name] = submission(run.predictions, self.dataset.name, self._left_out)
            if run.found:
                by_ending[f"{name}_dense"] = activitynet_submission(run.found, self._left_out)
        return by_ending

    def _blind_sentence(self) -> str | None:
        """Returns the most typical training caption, if there are training captions."""
        train = self.dataset.splits["train"]
        if not train.examples:
            return None
        captions = (event.captions for event in train.events())
        return self.dataset.cache.value("blind", lambda: blind_caption(captions))

    def _blind_predictions(self, predictions: Sequence[Prediction]) -> list[Prediction]:
        sentence = self._blind_sentence()
        return [] if sentence is None else [replace(p, caption=sentence) for p in predictions]

    def _labels(self) -> list[Sequence[str]]:
        """Returns the classes of each event, in the order of the predictions."""
        examples = self.dataset.splits[self.split].examples
        indices = dict.fromkeys(item.index for item in self.layout.items)
        return [labels for index in indices for labels in self.dataset.labels_of(examples[index])]

    def _siglip_scores(self, siglip: SiglipScorer, predictions: Sequence[Prediction]) -> Scores:
        split, blind = self.dataset.splits[self.split], hosts.on_leader(self._blind_sentence)
        scores = siglip.scores(split, self.split, predictions, blind)
        return {"siglip": scores} if scores else {}

    def _scores(
        self,
        run: Captioned,
        blind: Sequence[Prediction],
        per_caption: Float[np.ndarray, "runs captions"],
    ) -> Scores:
        """`per_caption` has the model's CIDEr-D, and then that of any blind baseline."""
        predictions = run.predictions
        scores = self._by_protocol(predictions, run.found) | {"loss": run.loss}
        if blind:
            sentence = blind[0].caption
            baseline = self._by_protocol(blind, self._equal_windows(sentence))
            keys = [key for key in (*METRICS, "activitynet", "dense") if key in baseline]
            scores["blind"] = {key: baseline[key] for key in keys} | {"caption": sentence}
            scores |= paired_test("over_blind", per_caption[::-1], predictions)
        scores |= by_class(self._labels(), named_rows(per_caption))
        scores |= within_videos(predictions, per_caption)
        return scores | {"left_out": len(self._left_out), "samples": samples_of(predictions, 6)}

    def _ablation_scores(self, run: Captioned, plain: Captioned) -> Scores:
        predictions = run.predictions
        per_caption = cider_per_caption([plain.predictions, predictions])
        changed = sum(a != b for a, b in zip(plain.predictions, predictions, strict=True))
        scores = self._by_protocol(predictions, run.found)
        scores |= {"loss": run.loss, "changed": changed / len(predictions)}
        scores |= paired_test("over_plain", per_caption, predictions)
        return scores | within_videos(predictions, per_caption[1:])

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
        scores = scores_of(predictions)
        references = self.dataset.references.get(self.split)
        if self.videos and not references:
            references = [{video.id: video.events for video in self.videos.examples}]
        if not references:
            return scores
        on_true_segments = by_video(predictions)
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
        is_trained = self.loaded.family.components.provenance.trained
        return {
            "protocol": "corpus",
            "data": data_set_name(self.dataset, settings.data.source),
            "data_format": settings.data.name,
            "split": self.split,
            "step": step,
            "seed": settings.seed,
            "frames": None if supplied else settings.data.frames,
            "encoder_weights": None if supplied else weights,
            **({} if is_trained else {"dtype": settings.dtype}),  # The machine may have chosen it.
            **({"prompt": prompt} if prompt else {}),
            **({"density": settings.localiser.density} if self.videos else {}),
            **({"ablation": self.ablation} if self.ablation else {}),
        } | settings.decode.model_dump(exclude=UNRECORDED)


def _without(layout: Any, indices: set[int]) -> Any:
    return replace(layout, items=[item for item in layout.items if item.index not in indices])
