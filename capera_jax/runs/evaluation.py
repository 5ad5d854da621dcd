"""The `evaluate` command: scores a trained model again, on any split, data or devices."""

import itertools
import logging
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from capera_jax import files, hosts
from capera_jax.annotations.records import SPLITS
from capera_jax.data.layouts import Layout
from capera_jax.errors import DamagedCheckpoint, InputError
from capera_jax.models.array_types import Variables
from capera_jax.report.evaluation import evaluation_page
from capera_jax.runs.inputs import Inputs, prepare_dataset
from capera_jax.runs.scorer import Prediction, Scorer
from capera_jax.runs.trained import Trained
from capera_jax.runs.workdir import saved_steps
from capera_jax.sharding import to_host
from capera_jax.training.logs import read_rows

POLL_SECONDS = 5.0
log = logging.getLogger(__name__)


def evaluate(
    trained: Trained, split: str, output: Path | None = None, follow: bool = False
) -> Iterator[dict[str, Any]]:
    """Writes under `output`, by default a new folder in the workdir's evaluations/."""
    config, workdir = trained.config, trained.workdir.path
    if output and (output / "checkpoints").exists():
        raise InputError("Only `train` writes a workdir's own scores. Choose another --output.")
    if follow and trained.workdir.exported.exists():
        raise InputError(f"{workdir} is an export. Give --follow the workdir of a run.")
    steps = new_steps(trained) if follow else [trained.step]
    dataset = prepare_dataset(config)
    if not (split in SPLITS and dataset.splits[split].examples):
        filled = ", ".join(name for name in SPLITS if dataset.splits[name].examples)
        raise InputError(f"The data has no {split} split. Choose from {filled} with --split.")
    if split == "train" and config.text_only.enabled:
        raise InputError("A text-only model opens no training video. Choose another --split.")
    if dataset.feature_width != trained.provenance.feature_width:
        wanted, found = (
            f"features of width {width}" if width else "video"
            for width in (trained.provenance.feature_width, dataset.feature_width)
        )
        raise InputError(f"This model reads {wanted}, and {config.data.source} holds {found}.")
    inputs = Inputs(config, dataset, trained.backbone, trained.provenance.weights_digest)
    layout, scorer = inputs.layout(split), Scorer(config, dataset, trained.predictor)
    for step in steps:
        name = f"{split}-step{step}"
        if output:
            folder = output / name if follow else output
        else:
            folder = new_folder(workdir / "evaluations", name)
        scores, predictions = scorer.evaluate(trained.variables, step, split, layout, folder)
        write_report(scorer, trained.variables, split, layout, scores, predictions, workdir, folder)
        yield scores


def new_steps(trained: Trained) -> Iterator[int]:
    """Loads the newest checkpoint each time there is a newer one, until the run has finished."""
    workdir, last = trained.workdir, 0
    while True:
        finished, saved = hosts.once(
            lambda: (workdir.finished.exists(), saved_steps(workdir.checkpoints))
        )
        if saved and saved[-1] > last:
            last = saved[-1]
            try:
                yield trained.load(str(last))[0]
            except (DamagedCheckpoint, InputError):  # The run may just have deleted it.
                log.warning("Step %d is not scored, since its checkpoint cannot be read.", last)
        elif finished:
            return
        else:
            time.sleep(POLL_SECONDS)


def write_report(
    scorer: Scorer,
    variables: Variables,
    split: str,
    layout: Layout,
    scores: dict[str, Any],
    predictions: Sequence[Prediction],
    workdir: Path,
    output: Path,
) -> None:
    def write() -> None:
        history = read_rows(workdir)
        page = evaluation_page(scorer, variables, split, layout, scores, predictions, history)
        files.write_bytes(output / "report.html", page.encode())
        log.info("Scores, predictions and report.html are in %s.", output)

    variables = to_host(variables)
    hosts.once(write)


def new_folder(parent: Path, name: str) -> Path:
    def reserve() -> str:
        taken = files.names(parent)
        numbered = (f"{number:03}-{name}" for number in itertools.count(len(taken) + 1))
        free = next(folder for folder in numbered if folder not in taken)
        if not files.in_bucket(parent):
            (parent / free).mkdir(parents=True)
        return free

    return parent / hosts.once(reserve)
