"""Scores a trained model again, on any split, data or devices."""

import functools
import itertools
import logging
import time
from collections.abc import Iterator
from pathlib import Path

from capera_jax import files, hosts
from capera_jax.annotations.records import SPLITS
from capera_jax.errors import DamagedCheckpoint, InputError, own_errors, refuse_if
from capera_jax.models.array_types import Variables
from capera_jax.runs.assembly import Assembly
from capera_jax.runs.config import Overrides
from capera_jax.runs.config_files import names_config
from capera_jax.runs.mending import mending_caches
from capera_jax.runs.preparation import open_dataset
from capera_jax.runs.privacy import WITHHELD
from capera_jax.runs.result_files import ResultFiles
from capera_jax.runs.scorer import Scorer, Scores
from capera_jax.training.checkpoints import saved_steps

POLL_SECONDS = 5.0
log = logging.getLogger(__name__)


@own_errors()
def evaluate(
    model: str | Path,
    *,
    checkpoint: str | int = "best",
    split: str = "test",
    output: str | Path | None = None,
    overrides: Overrides = None,
) -> Scores:
    """Captions a split with a trained model, and returns its scores.

    Args:
        model: A workdir, an export, or the config of a model that needs no training.
        checkpoint: "best", "latest" or a step.
        split: "train", "val" or "test".
        output: Gets the predictions, scores and report. By default a new folder in the model's
            `evaluations/`.
        overrides: Fields to set, such as `{"decode.beam_size": 4}`.
    """
    assembly = Assembly.open(model, overrides, "evaluate")
    folder = _checked(files.location(output), split) if output else None
    return _evaluate(assembly, split, *assembly.restore(checkpoint), folder)


def evaluate_each_new(
    model: str | Path, split: str, output: str | Path | None, overrides: Overrides
) -> Iterator[Scores]:
    """Follows a running job, and gives each evaluation a folder of its own."""
    refuse_if(names_config(model), f"{model} is a config. Give --follow the workdir of a run.")
    assembly = Assembly.open(model, overrides, "evaluate")
    parent = files.location(output) if output else None
    refuse_if(
        assembly.workdir.exported.exists(),
        f"{assembly.workdir.path} is an export. Give --follow the workdir of a run.",
    )
    mending_caches(_scorer)(assembly, split)  # A mistake shows before the wait.
    for step, variables in _new_checkpoints(assembly):
        folder = _checked(parent / f"{split}-step{step}", split) if parent else None
        yield _evaluate(assembly, split, step, variables, folder)


def _checked(folder: Path, split: str) -> Path:
    hosts.once(ResultFiles(folder, split).check)
    return folder


def _evaluate(
    assembly: Assembly, split: str, step: int, variables: Variables, folder: Path | None
) -> Scores:
    output = functools.cache(lambda: folder or _new_folder(assembly, f"{split}-step{step}"))

    @mending_caches
    def score() -> Scores:
        return _scorer(assembly, split).evaluate(step, variables, output(), report=True)

    return score()


def _scorer(assembly: Assembly, split: str) -> Scorer:
    family, data = assembly.family, assembly.settings.data
    refuse_if(
        data.source == WITHHELD and data.name != "synthetic",
        f"{assembly.workdir.path} is an export, which does not record where its data lies. Give "
        f"a data set in the {data.name} format: --config.data.source=DIR",
    )
    dataset = open_dataset(family)
    filled = [name for name in SPLITS if dataset.splits[name].examples]
    refuse_if(
        split not in filled,
        f"The data has no {split} split. Choose from {', '.join(filled)} with --split.",
    )
    refuse_if(
        split == "train" and not family.opens_training_media,
        "This model opens no training video. Choose another --split.",
    )
    wanted, found = (
        f"features of width {width}" if width else "video"
        for width in (family.parts.provenance.feature_width, dataset.feature_width)
    )
    refuse_if(wanted != found, f"This model reads {wanted}, and {data.source} holds {found}.")
    return Scorer.of(assembly, dataset, split)


def _new_checkpoints(assembly: Assembly) -> Iterator[tuple[int, Variables]]:
    """The newest one each time there is a newer one, until the run has finished."""
    workdir, last = assembly.workdir, 0
    while True:
        finished = hosts.once(workdir.finished.exists)
        newest = hosts.once(lambda: max(saved_steps(workdir.checkpoints), default=0))
        if newest > last:
            last = newest
            try:
                yield assembly.restore(newest)
            except (DamagedCheckpoint, InputError):  # The run may just have deleted it.
                log.warning("Step %d is not scored, since its checkpoint cannot be read.", newest)
        elif finished:
            return
        else:
            time.sleep(POLL_SECONDS)


def _new_folder(assembly: Assembly, name: str) -> Path:
    parent = assembly.workdir.path / "evaluations"

    def reserve() -> str:
        taken = files.names(parent)
        numbered = (f"{number:03}-{name}" for number in itertools.count(len(taken) + 1))
        free = next(folder for folder in numbered if folder not in taken)
        if not files.in_bucket(parent):
            (parent / free).mkdir(parents=True)
        return free

    return parent / hosts.once(reserve)
