"""Trains and scores one run, from its config to a finished workdir."""

import contextlib
import logging
from pathlib import Path

import numpy as np
from clu import parameter_overview

from capera_jax.config.config_files import Config
from capera_jax.config.reading import Overrides
from capera_jax.data.batches import training_batches
from capera_jax.data.datasets import Dataset
from capera_jax.data.family_data import localiser_videos, split_layout
from capera_jax.data.retry import retry_on_corrupt_cache
from capera_jax.data.tokens import tokenize, vocabulary_for
from capera_jax.errors import refuse_if, translate_errors
from capera_jax.evaluation.prediction_scores import Scores
from capera_jax.evaluation.scorer import Scorer
from capera_jax.families.family import Family
from capera_jax.inference.model import LoadedModel
from capera_jax.metrics import meteor
from capera_jax.nn.variables import TrainState, Variables
from capera_jax.parallel import hosts
from capera_jax.parallel.sharding import host_shard, make_mesh, put, shardings
from capera_jax.storage import files
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.training.loop import BestScore, Loop
from capera_jax.training.resuming import check_folder, check_schedule
from capera_jax.training.run_folder import RunFolder
from capera_jax.training.run_setup import RunSetup, open_checked
from capera_jax.training.stages import batching, checkpoint_every, family_objective, plan_stages
from capera_jax.training.start import starting_variables
from capera_jax.training.state import Initialiser
from capera_jax.training.step import Stage, cross_entropy, make_step
from capera_jax.training.utilisation import flop_counter
from capera_jax.weights.checkpoints import Checkpoints
from capera_jax.weights.saved import as_safetensors
from capera_jax.weights.tensors import RANDOM

log = logging.getLogger(__name__)


@translate_errors()
@retry_on_corrupt_cache
def train(
    config: Config, workdir: str | Path, *, overrides: Overrides = None, profile: range = range(0)
) -> dict[str, Scores]:
    """Prepares what is missing, trains or resumes, and scores the best checkpoint.

    Args:
        config: A ConfigDict, the name of a packaged config, or a Python file. It is not changed.
        workdir: The run's folder. A second call resumes the run, or only scores it again.
        overrides: Fields to set, such as `{"train.steps": 100}`.
        profile: Steps to trace, such as `range(20, 26)`.

    Returns:
        The scores of "val" and "test", where the data has those splits, as in `scores/`.
    """
    setup = RunSetup.of(config, overrides, RunFolder(workdir))
    make_mesh(**dict(setup.settings.mesh))  # A mesh that does not fit shows before the long work.
    [(family, dataset)] = open_checked([setup])
    return run_experiment(setup.completed(family, dataset), dataset, setup.folder, profile)


def run_experiment(
    family: Family, dataset: Dataset, workdir: RunFolder, profile: range = range(0)
) -> dict[str, Scores]:
    """Locks the workdir, trains or resumes the run, and returns the scores of each split."""
    settings, provenance = family.settings, family.components.provenance
    refuse_if(
        not provenance.captions, f"{settings.data.source} has no `train` examples. Mark some."
    )
    with workdir.lock():
        hosts.on_leader(lambda: check_folder(workdir, settings, provenance))
        with contextlib.closing(Checkpoints(workdir.checkpoints)) as checkpoints:
            run = Run(family, dataset, workdir, checkpoints)
            run.train(profile)
            scores = run.score()
        results = [f"{kind}/{split}.json" for split in scores for kind in ("scores", "predictions")]
        hosts.on_leader(lambda: workdir.finish(results))
    return scores


class Run:
    """The data, the model and the stages of one run, in a workdir that it has locked."""

    def __init__(
        self, family: Family, dataset: Dataset, workdir: RunFolder, checkpoints: Checkpoints
    ) -> None:
        self.dataset, self.workdir, self.checkpoints = dataset, workdir, checkpoints
        self.settings = settings = family.settings
        if checkpoints.latest:
            hosts.on_leader(workdir.check_files)
            vocabulary = Vocabulary.load(workdir.vocabulary)
        else:
            vocabulary = hosts.leader_first(
                lambda: vocabulary_for(family.vocabulary_spec(), dataset)
            )
        self.loaded = loaded = LoadedModel(family, vocabulary, workdir)
        limit = settings.decoder.max_tokens
        self.tokens = hosts.leader_first(lambda: tokenize(dataset, loaded.vocabulary, limit))
        self.training = split_layout(family, dataset, "train")
        self.videos = localiser_videos(family, dataset, "train")
        self.scorers = {
            split: Scorer.of(loaded, dataset, split)
            for split in (["val", "test"] if settings.train.score_test else ["val"])
            if dataset.splits[split].examples
        }
        self.stages = plan_stages(loaded, dataset, self.training.items, self.tokens)
        optimizer = self.stages[0].recipe.optimizer()  # All stages share its initial state.
        self.initialiser = Initialiser(
            loaded.model, family.blank_batch(), optimizer, settings.seed, loaded.mesh
        )
        self.abstract = self.initialiser.abstract

    def train(self, profile: range) -> None:
        """Takes the steps that are left of each stage."""
        state = self._resume_or_begin()
        count = parameter_overview.count_parameters(self.abstract.variables["params"])
        devices = self.loaded.mesh.size
        log.info(f"Training {count:,} parameters on {devices} device(s), in {self.workdir.path}.")
        loop = self._loop(profile)
        for stage in self.stages:
            latest = self.checkpoints.latest
            if loop.is_over(stage, latest):
                continue
            if stage.first and latest <= stage.first:
                state = self._best_with_new_optimizer(stage.first)
            self._run_stage(loop, stage, state)

    def score(self) -> dict[str, Scores]:
        """Scores the best checkpoint on each split, and reports on test, or else on val."""
        if not self.scorers:
            log.warning("There is no val or test split, so nothing is scored.")
            return {}
        step, variables = self._best()
        reported = list(self.scorers)[-1]
        with meteor.one_process():
            return {
                split: scorer.evaluate(step, variables, self.workdir.path, report=split == reported)
                for split, scorer in self.scorers.items()
            }

    def _best(self) -> tuple[int, Variables]:
        step, variables = self.checkpoints.variables("best", self.abstract.variables)
        return step, variables | self.loaded.frozen(self.abstract.variables)

    def _resume_or_begin(self) -> TrainState:
        if state := self.checkpoints.resume(self.abstract):
            step, before = int(state.step), self.workdir.read().settings
            check_schedule(before, self.settings, len(self.training.items), step)
            log.info(f"Resuming from step {step:,}.")
            hosts.on_leader(self._write_settings)
            frozen = self.loaded.frozen(self.abstract.variables)
            return state._replace(variables=state.variables | frozen)
        given = starting_variables(self.loaded, self.training, self.videos, self.abstract.variables)
        hosts.on_leader(self._write_settings)  # This marks the folder as a workdir.
        hosts.on_leader(self._write_model_files)
        hosts.on_leader(self._write_settings)  # This adds the new files' checksums.
        return self.initialiser(given)

    def _write_settings(self) -> None:
        self.workdir.finished.unlink(missing_ok=True)
        self.workdir.write(self.settings, self.loaded.family.components.provenance)

    def _write_model_files(self) -> None:
        """Writes the files that a checkpoint needs beside it to be used as a model."""
        workdir, variables = self.workdir, self.abstract.variables
        self.loaded.vocabulary.save(workdir.vocabulary)
        overview = parameter_overview.get_parameter_overview(variables, include_stats=False)
        files.write_bytes(workdir.path / "parameters.txt", overview.encode())
        files.write_bytes(workdir.captions, self.dataset.training_captions_json())
        workdir.backbone.unlink(missing_ok=True)
        # Other frozen weights are only referred to; random ones exist nowhere else.
        components = self.loaded.family.components
        if components.frozen and self.settings.encoder.weights == RANDOM:
            files.write_bytes(workdir.backbone, as_safetensors(components.backbone_variables()))

    def _loop(self, profile: range) -> Loop:
        train, mesh, val = self.settings.train, self.loaded.mesh, self.scorers.get("val")
        sizes = batching(self.loaded.family, host_shard(mesh))
        return Loop(
            batches=training_batches(self.training, self.tokens, sizes, self.videos),
            batch_size=train.batch_size,
            validate=val.validate if val else lambda variables: {},
            best=BestScore(self.workdir.path, self.checkpoints),
            checkpoints=self.checkpoints,
            workdir=self.workdir.path,
            mesh=mesh,
            log_every=train.log_every,
            checkpoint_every=checkpoint_every(self.settings, len(self.training.items)),
            patience=train.patience,
            decodes=self.training.decodes,
            workers=self.settings.data.workers,
            profile=profile,
        )

    def _best_with_new_optimizer(self, step: int) -> TrainState:
        _, variables = self._best()
        state = self.initialiser(variables)
        return state._replace(step=put(np.int32(step), self.abstract.step.sharding))

    def _run_stage(self, loop: Loop, stage: Stage, state: TrainState) -> None:
        model, objective = self.loaded.model, family_objective(self.loaded.family, stage.objective)
        optimizer, placed = stage.recipe.optimizer(), shardings(self.abstract)
        step = make_step(model, optimizer, self.settings.seed, placed, objective)
        countable = stage.objective is cross_entropy  # Sampling's loop has no fixed length.
        flops = flop_counter(model, self.abstract.variables) if countable else lambda batch: 0
        loop.run(stage, step, flops, state)
