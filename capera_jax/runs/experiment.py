"""From a config to a trained and scored workdir: the `prepare` and `train` commands."""

import contextlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from clu import parameter_overview
from jax.sharding import Mesh
from ml_collections import ConfigDict

from capera_jax import build, files, hosts
from capera_jax.annotations.records import SPLITS
from capera_jax.data.batches import TrainingBatches
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Clips, Layout
from capera_jax.data.tokens import tokenize
from capera_jax.models.array_types import Variables
from capera_jax.runs.config import check
from capera_jax.runs.evaluation import write_report
from capera_jax.runs.inputs import Inputs, open_inputs
from capera_jax.runs.scorer import Prediction, Scorer, corpus_scores, samples
from capera_jax.runs.stages import check_schedule, plan_stages
from capera_jax.runs.start import starting_variables
from capera_jax.runs.workdir import Provenance, Workdir, write_arrays
from capera_jax.sharding import host_share, make_mesh, put, shardings
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.training.checkpoints import Checkpoints
from capera_jax.training.loop import Loop
from capera_jax.training.state import Initialiser
from capera_jax.training.step import cross_entropy, make_step
from capera_jax.training.utilisation import flop_counter
from capera_jax.weights.backbones import RANDOM

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    scores: dict[str, Any]
    predictions: list[Prediction]


def prepare(config: ConfigDict) -> Dataset:
    """Builds the data set and fills the cache of its features or frames."""
    check(config)
    inputs = open_inputs(config)
    for split in SPLITS:
        inputs.layout(split)
    return inputs.dataset


def train(config: ConfigDict, path: str | Path, profile: range = range(0)) -> dict[str, Result]:
    """Prepares what is missing, trains or resumes, and scores the best checkpoint by split."""
    check(config)
    workdir, mesh = Workdir(path), make_mesh(**config.mesh)
    hosts.once(lambda: workdir.check_resume(config))
    inputs = open_inputs(config)
    dataset = inputs.dataset
    captions = int(dataset.splits["train"].caption_counts.sum())
    provenance = Provenance(dataset.digest, inputs.weights_digest, dataset.feature_width, captions)
    with workdir.lock():
        hosts.once(lambda: workdir.check_resume(inputs.config, provenance))
        with contextlib.closing(Checkpoints(workdir.checkpoints)) as checkpoints:
            results = Run(inputs, provenance, workdir, checkpoints, mesh).complete(profile)
        hosts.once(lambda: files.write_bytes(workdir.finished, b""))
    return results


class Run:
    """The parts of one experiment, in a workdir that it has to itself."""

    def __init__(
        self,
        inputs: Inputs,
        provenance: Provenance,
        workdir: Workdir,
        checkpoints: Checkpoints,
        mesh: Mesh,
    ) -> None:
        self.inputs, self.provenance, self.workdir = inputs, provenance, workdir
        self.checkpoints, self.mesh = checkpoints, mesh
        self.config = config = inputs.config
        dataset = inputs.dataset
        stored = Vocabulary.load(workdir.vocabulary) if checkpoints.latest else None
        self.vocabulary, self.tokens = hosts.leader_first(lambda: tokenize(config, dataset, stored))
        self.model = build.model(config, len(self.vocabulary), provenance.captions)
        predictor = build.predictor(config, self.model, self.vocabulary, mesh, workdir)
        self.scorer = Scorer(config, dataset, predictor)
        wanted = SPLITS if config.train.score_test else ("train", "val")
        self.scored: dict[str, Layout] = {
            name: inputs.layout(name) for name in wanted if dataset.splits[name].examples
        }
        self.training = self.scored.pop("train")
        self.stages = plan_stages(
            config, dataset, self.training.items, self.vocabulary, self.tokens
        )
        batch = build.smallest_batch(config, dataset.feature_width)
        optimizer = self.stages[0].recipe.optimizer()  # Every stage's begins in the same state.
        self.initialiser = Initialiser(self.model, batch, optimizer, config.seed, mesh)

    def complete(self, profile: range) -> dict[str, Result]:
        self._train(profile)
        if not self.scored:
            log.warning("There is no val or test split, so nothing is scored.")
            return {}
        best, variables = self.checkpoints.variables("best", self.initialiser.abstract.variables)
        folder, results = self.workdir.path, {}
        for split, layout in self.scored.items():
            scored = self.scorer.evaluate(variables, best, split, layout, folder)
            results[split] = Result(*scored)
        write_report(self.scorer, variables, split, layout, *scored, folder, folder)
        return results

    def _train(self, profile: range) -> None:
        config, checkpoints, abstract = self.config, self.checkpoints, self.initialiser.abstract
        if state := checkpoints.resume(abstract):
            before, items = self.workdir.read()[0], len(self.training.items)
            check_schedule(before, config, items, checkpoints.latest)
            log.info("Resuming from step %s.", f"{checkpoints.latest:,}")
        else:
            parts = self.inputs, self.training, self.model, self.vocabulary, abstract.variables
            state = self.initialiser(starting_variables(*parts))
        hosts.once(self._describe)
        count = parameter_overview.count_parameters(abstract.variables["params"])
        where = f"on {self.mesh.size} device(s), in {self.workdir.path}"
        log.info("Training %s parameters %s.", f"{count:,}", where)

        batching = build.batching(config, host_share(self.mesh))
        loop = Loop(
            batches=TrainingBatches(self.training, self.tokens, batching),
            validate=self._validate,
            checkpoints=checkpoints,
            workdir=self.workdir.path,
            mesh=self.mesh,
            log_every=config.train.log_every,
            checkpoint_every=config.train.checkpoint_every,
            patience=config.train.patience,
            decodes=isinstance(self.training, Clips) and self.training.decodes,
            workers=config.data.workers,
            profile=profile,
        )
        for stage in self.stages:
            if loop.is_over(stage, checkpoints.latest):
                continue
            if stage.first and checkpoints.latest <= stage.first:
                state = self.initialiser(checkpoints.variables("best", abstract.variables)[1])
                state = state._replace(step=put(np.int32(stage.first), abstract.step.sharding))
            optimizer = stage.recipe.optimizer()
            objective = build.objective(config, stage.objective)
            step = make_step(self.model, optimizer, config.seed, shardings(abstract), objective)
            flops = flop_counter(self.model, abstract.variables)
            loop.run(stage, step, flops if stage.objective is cross_entropy else lambda _: 0, state)

    def _describe(self) -> None:
        """Writes what a checkpoint needs beside it."""
        workdir, dataset, backbone = self.workdir, self.inputs.dataset, self.inputs.backbone
        workdir.write(self.config, self.provenance)  # First, since it marks the folder as ours.
        workdir.finished.unlink(missing_ok=True)
        if not self.checkpoints.latest:
            self.vocabulary.save(workdir.vocabulary)
            variables = self.initialiser.abstract.variables
            overview = parameter_overview.get_parameter_overview(variables, include_stats=False)
            files.write_bytes(workdir.path / "parameters.txt", overview.encode())
            captions = (event.captions for event in dataset.splits["train"].events())
            lines = dataset.derived.json_lines("captions", captions)
            files.write_json_list(workdir.captions, lines)
            workdir.backbone.unlink(missing_ok=True)
            # Other frozen weights are only referred to; random ones exist nowhere else.
            if backbone and self.config.encoder.weights == RANDOM:
                write_arrays(workdir.backbone, jax.device_get(backbone.variables))

    def _validate(self, variables: Variables) -> float | None:
        if "val" not in self.scored:
            return None
        predictions = self.scorer.predict(variables, "val", self.scored["val"])
        log.info("%s", samples(predictions, 2))
        return hosts.once(lambda: corpus_scores(predictions, with_meteor=False)["cider"])
