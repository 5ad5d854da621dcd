"""Runs the `evaluate` command, which scores a model on any split, data or devices."""

import functools
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from capera_jax.config.config_files import is_config
from capera_jax.config.privacy import WITHHELD
from capera_jax.config.reading import Overrides
from capera_jax.config.settings import DEFAULT_SIGLIP
from capera_jax.data.datasets import Dataset
from capera_jax.data.preparation import open_dataset
from capera_jax.data.retry import retry_on_corrupt_cache
from capera_jax.errors import DamagedCheckpoint, InputError, refuse_if, translate_errors
from capera_jax.evaluation.ablations import ablation_names, applicable
from capera_jax.evaluation.prediction_scores import Scores
from capera_jax.evaluation.result_files import ResultFiles
from capera_jax.evaluation.scorer import Scorer
from capera_jax.evaluation.siglip_score import SiglipScorer
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.model_folder import ModelFolder
from capera_jax.inference.opening import open_model
from capera_jax.nn.variables import Variables
from capera_jax.parallel import hosts
from capera_jax.storage import files
from capera_jax.weights.checkpoints import saved_steps

POLL_SECONDS = 5.0
log = logging.getLogger(__name__)


class _Extras(NamedTuple):
    """What the user has asked for beyond the plain scores."""

    ablations: Sequence[str]
    siglip: str | None  # The weights for the SigLIP score.

    @classmethod
    def of(cls, ablate: str | Sequence[str], siglip: bool, embedder: str | Path | None) -> Self:
        refuse_if(embedder and not siglip, "--embedder is for the SigLIP score. Add --siglip.")
        return cls(ablation_names(ablate), str(embedder or DEFAULT_SIGLIP) if siglip else None)


@translate_errors()
def evaluate(
    model: str | Path,
    *,
    checkpoint: str | int = "best",
    split: str = "test",
    output: str | Path | None = None,
    overrides: Overrides = None,
    ablate: str | Sequence[str] = (),
    siglip: bool = False,
    embedder: str | Path | None = None,
) -> Scores:
    """Captions a split with a trained model, and returns its scores.

    Args:
        model: A workdir, an export, or the config of a model that needs no training.
        checkpoint: "best", "latest" or a step.
        split: "train", "val" or "test".
        output: The folder for the predictions, the scores and the report. The default is a new
            folder in the model's `evaluations/`, or in `runs/<config>_untrained/evaluations/`.
        overrides: Fields to set, such as `{"decode.beam_size": 4}`.
        ablate: Any of "frozen", "shuffled" and "memory", or "all" for those that apply. The split
            is also scored with its frames frozen or shuffled, or with the memory wiped between
            events, and the results are under "ablations".
        siglip: Whether to add the SigLIP score, which needs no references, under "siglip".
        embedder: The hub id or folder of the SigLIP for that score. The default is that of `index`.
    """
    asked = _Extras.of(ablate, siglip, embedder)
    loaded = open_model(model, overrides, "evaluate")
    ablations = applicable(asked.ablations, loaded.family)
    given = _checked(files.location(output), split, ablations) if output else None
    step, variables = loaded.restore(checkpoint)
    # The cache keeps a retry from making a second folder.
    folder = functools.cache(lambda: given or _new_folder(model, f"{split}-step{step}"))
    return _evaluate(loaded, split, step, variables, folder, asked)


def evaluate_each_new(
    model: str | Path,
    split: str,
    output: str | Path | None,
    overrides: Overrides,
    ablate: str | Sequence[str] = (),
    siglip: bool = False,
    embedder: str | Path | None = None,
) -> Iterator[Scores]:
    """Follows a running job, and yields the scores of each new checkpoint."""
    refuse_if(is_config(model), f"{model} is a config. Give --follow the workdir of a run.")
    asked = _Extras.of(ablate, siglip, embedder)
    loaded = open_model(model, overrides, "evaluate")
    ablations = applicable(asked.ablations, loaded.family)
    workdir, parent = ModelFolder(model), files.location(output) if output else None
    refuse_if(
        workdir.exported.exists(),
        f"{workdir.path} is an export. Give --follow the workdir of a run.",
    )
    retry_on_corrupt_cache(_scorer)(loaded, split, asked)  # A mistake shows before the wait.
    for step, variables in _new_checkpoints(loaded, workdir):
        name = f"{split}-step{step}"
        folder = _checked(parent / name, split, ablations) if parent else _new_folder(model, name)
        yield _evaluate(loaded, split, step, variables, lambda: folder, asked)  # noqa: B023


def _checked(folder: Path, split: str, ablations: Sequence[str]) -> Path:
    hosts.on_leader(lambda: ResultFiles(folder, split).check(ablations))
    return folder


@retry_on_corrupt_cache
def _evaluate(
    loaded: LoadedModel,
    split: str,
    step: int,
    variables: Variables,
    folder: Callable[[], Path],
    asked: _Extras,
) -> Scores:
    """Scores one checkpoint. It calls `folder` only when the data has proved to be usable."""
    scorer, ablations, siglip = _scorer(loaded, split, asked)
    return scorer.evaluate(
        step, variables, folder(), report=True, ablations=ablations, siglip=siglip
    )


def _scorer(
    loaded: LoadedModel, split: str, asked: _Extras
) -> tuple[Scorer, list[str], SiglipScorer | None]:
    """Returns the split's scorer, those of the `asked` ablations that apply, and any SigLIP."""
    dataset = _usable_dataset(loaded, split)
    ablations = applicable(asked.ablations, loaded.family, dataset, split)
    siglip = None
    if asked.siglip:
        dataset.refuse_features("The SigLIP score")
        siglip = SiglipScorer.of(asked.siglip, loaded.settings.cache_dir)
    return Scorer.of(loaded, dataset, split), ablations, siglip


def _usable_dataset(loaded: LoadedModel, split: str) -> Dataset:
    family, data = loaded.family, loaded.settings.data
    refuse_if(
        data.source == WITHHELD and data.name != "synthetic",
        "This model is an export, which does not record where its data lies. Give "
        f"a data set in the {data.name} format: --config.data.source=DIR",
    )
    dataset = open_dataset(family)
    dataset.refuse_empty(split)
    refuse_if(
        split == "train" and not family.opens_training_media,
        "This model opens no training video. Choose another --split.",
    )
    wanted, found = (
        f"features of width {width}" if width else "video"
        for width in (family.components.provenance.feature_width, dataset.feature_width)
    )
    refuse_if(wanted != found, f"This model reads {wanted}, and {data.source} holds {found}.")
    return dataset


def _new_checkpoints(loaded: LoadedModel, workdir: ModelFolder) -> Iterator[tuple[int, Variables]]:
    """Yields the newest checkpoint whenever there is a newer one, until the run has finished."""
    last = 0
    while True:
        finished = hosts.on_leader(workdir.finished.exists)
        newest = hosts.on_leader(lambda: max(saved_steps(workdir.checkpoints), default=0))
        if newest > last:
            last = newest
            try:
                yield loaded.restore(newest)
            except (DamagedCheckpoint, InputError):  # The run may just have deleted it.
                log.warning("Step %d is not scored, since its checkpoint cannot be read.", newest)
        elif finished:
            return
        else:
            time.sleep(POLL_SECONDS)


def _new_folder(model: str | Path, name: str) -> Path:
    """Makes the next numbered folder among a model's evaluations, and returns it."""
    run = Path(f"runs/{Path(model).stem}_untrained") if is_config(model) else files.location(model)
    parent = run / "evaluations"

    def reserve() -> str:
        taken = files.names(parent)
        numbered = (f"{number:03}-{name}" for number in itertools.count(len(taken) + 1))
        free = next(folder for folder in numbered if folder not in taken)
        if not files.in_bucket(parent):
            (parent / free).mkdir(parents=True)
        return free

    return parent / hosts.on_leader(reserve)
