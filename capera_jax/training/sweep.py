"""Runs a table's rows one after another, each in a workdir of its own."""

import itertools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax

from capera_jax import families
from capera_jax.annotations.readers import read_predictions
from capera_jax.annotations.records import Annotation
from capera_jax.annotations.values import video_id
from capera_jax.config.config_files import as_dict
from capera_jax.config.policy import Policy
from capera_jax.config.privacy import public_value
from capera_jax.config.reading import policy_of, to_settings
from capera_jax.config.settings import Settings
from capera_jax.data.datasets import Dataset
from capera_jax.data.family_data import split_reader
from capera_jax.data.naming import data_set_name
from capera_jax.data.retry import retry_on_corrupt_cache
from capera_jax.errors import refuse_if
from capera_jax.evaluation.ablations import applicable
from capera_jax.evaluation.learning_curves import read_rows
from capera_jax.evaluation.prediction_scores import Scores
from capera_jax.evaluation.result_files import ResultFiles
from capera_jax.evaluation.summary import ABLATIONS, leak_cautions
from capera_jax.families.family import Family
from capera_jax.metrics.pairing import Prediction, by_span
from capera_jax.metrics.significance import Seeds, against_best
from capera_jax.parallel import hosts
from capera_jax.parallel.devices import use_cpu_only
from capera_jax.parallel.sharding import make_mesh
from capera_jax.training import tables
from capera_jax.training.ablated_runs import AblatedRun
from capera_jax.training.caption_lengths import DECODING_LIMIT, TRAINING_LIMIT
from capera_jax.training.experiment import run_experiment
from capera_jax.training.resuming import differences
from capera_jax.training.run_folder import RunFolder
from capera_jax.training.run_setup import RunSetup, open_checked
from capera_jax.training.table_files import check_tables, write_tables

log = logging.getLogger(__name__)


class FinishedRun(NamedTuple):
    """The results of one row for one seed."""

    scores: Scores
    predictions: Sequence[Prediction]  # Only the leader reads them.


@retry_on_corrupt_cache
def sweep(
    table: Mapping[str, Any], folder: Path, overrides: Mapping[str, Any], seeds: Sequence[Any] = ()
) -> str:
    """Trains the rows that are not done, writes the tables, and returns the Markdown one."""
    refuse_if("seed" in overrides, "A sweep's seeds are set with --seeds=0,1,2")
    rows = table["rows"]
    names, ablations = _folder_names(rows), [_ablation_of(row) for row in rows]
    hosts.on_leader(lambda: check_tables(folder))
    for_all_rows = []
    if fixed := sorted({name for row in rows for name in row["fields"] if name in overrides}):
        note = f"The rows were to differ in {', '.join(fixed)}, which is now the same in all."
        log.warning(note)
        for_all_rows.append(note)  # Without it, the rows' names would mislead the table's reader.

    # Every mistake in a row, and any missing data or weights, shows before the first one trains.
    base, asked = as_dict(table["base"]), seeds or table.get("seeds", [0])
    seeds = list(dict.fromkeys(to_settings({"seed": seed}).seed for seed in asked))

    def set_up(row: Mapping[str, Any], name: str, seed: int) -> RunSetup:
        workdir = RunFolder(folder / name / f"seed{seed}")
        return RunSetup.of(base, overrides, workdir, {**row["fields"], "seed": seed})

    setups = _of_one_recipe(
        [[set_up(row, name, seed) for seed in seeds] for row, name in zip(rows, names, strict=True)]
    )
    for by_seed, ablation in zip(setups, ablations, strict=True):
        applicable([ablation] if ablation else [], families.choose(by_seed[0].settings))
    unfinished = [
        setup
        for runs, ablation in zip(setups, ablations, strict=True)
        for setup in runs
        if not _is_done(setup) or (ablation and not _ablated(setup, ablation).is_done())
    ]
    for setup in unfinished:
        make_mesh(**dict(setup.settings.mesh))
    # A job of several hosts has already opened its accelerators.
    if not unfinished and not jax.distributed.is_initialized():
        use_cpu_only()
    # The opened data is let go at once, and each row opens it again when its turn comes.
    tested_on = [
        _test_set(family, dataset, ablation)
        for (family, dataset), ablation in zip(
            open_checked([runs[0] for runs in setups]), ablations, strict=True
        )
    ]

    with RunFolder(folder).lock():
        results, predictions, models = [], [], []  # A model is a folder and any ablation.
        for number, (row, name) in enumerate(zip(rows, names, strict=True)):
            by_seed = setups[number]
            if name in names[:number]:  # An earlier row has trained these runs since their set-up.
                by_seed = [set_up(row, name, seed) for seed in seeds]
            if not (runs := _run_row(row["name"], by_seed, ablations[number])):
                continue
            scores, settings = [run.scores for run in runs], by_seed[0].settings
            comparable = "paper" in row and tested_on[number] == tuple(table.get("paper_data", ()))
            notes = departures(table, row, settings, overrides) if comparable else []
            if scores[0]["settings"]["encoder_weights"] == "random":
                notes.append("The backbone began with RANDOM weights.")
            notes += for_all_rows + leak_cautions(scores[0])
            results.append(
                tables.SweepRow(row["name"], scores, row["paper"] if comparable else {}, notes)
            )
            predictions.append([run.predictions for run in runs])
            models.append((name, ablations[number]))
        refuse_if(not results, "No row can be scored without its checkpoints. Restore them.")
        title = table.get("title", "Results")
        return hosts.on_leader(
            lambda: write_tables(folder, title, _with_best_marked(results, predictions, models))
        )


def _of_one_recipe(setups: Sequence[Sequence[RunSetup]]) -> list[list[RunSetup]]:
    """Gives a sweep's new runs the recipe that its earlier runs began with."""

    def kept(runs: Iterable[RunSetup]) -> dict[str, Any]:
        return {name: value for run in runs for name, value in run.kept.items()}

    shared = kept(itertools.chain(*setups))
    for name in (TRAINING_LIMIT, DECODING_LIMIT):  # Each row fits its own.
        shared.pop(name, None)
    return [[run.keeping(shared | kept(runs)) for run in runs] for runs in setups]


def _ablation_of(row: Mapping[str, Any]) -> str:
    ablation = row.get("ablate", "")
    refuse_if(
        ablation not in ("", *ABLATIONS),
        f"The row {row['name']!r} has ablate={ablation!r}. Give one of {', '.join(ABLATIONS)}.",
    )
    return ablation


def _folder_names(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Names each row's runs. A row with an ablation takes those of a row with the same fields."""
    names = [re.sub(r"\W+", "-", row["name"].lower()).strip("-") for row in rows]
    refuse_if(len(set(names)) < len(names), "Each row of a sweep needs a name of its own.")
    plain_first = sorted(
        zip(rows, names, strict=True), key=lambda pair: bool(pair[0].get("ablate"))
    )

    def shared(row: Mapping[str, Any]) -> str:
        return next(name for other, name in plain_first if other["fields"] == row["fields"])

    return [shared(row) if row.get("ablate") else n for row, n in zip(rows, names, strict=True)]


def _with_best_marked(
    rows: Sequence[tables.SweepRow], predictions: Sequence[Seeds], models: Sequence[tuple[str, str]]
) -> Sequence[tables.SweepRow]:
    plain_rows = {
        row: models.index((folder, ""))
        for row, (folder, ablation) in enumerate(models)
        if ablation and (folder, "") in models
    }
    if tests := against_best(predictions, plain_rows):
        pairs = zip(rows, tests, strict=True)
        return [replace(row, is_best=test is None, test=test) for row, test in pairs]
    if len(rows) > 1:
        log.warning(
            "No row is marked as the best: a test needs the same two or more videos in all."
        )
    return rows


def _reported_split(settings: Settings) -> str:
    return "test" if settings.train.score_test else "val"


def _ablated(setup: RunSetup, ablation: str) -> AblatedRun:
    return AblatedRun(setup.folder, ablation, _reported_split(setup.settings))


def _test_set(family: Family, dataset: Dataset, ablation: str) -> tuple[str, int]:
    """Checks the reported split. Returns the data set's name, and how many videos that lists."""
    settings = family.settings
    split = _reported_split(settings)
    usable = len(dataset.splits[split])
    refuse_if(not usable, f"A sweep reports on the {split} split, and this data has none.")
    applicable([ablation] if ablation else [], family, dataset, split)
    return data_set_name(dataset, settings.data.source), usable + len(dataset.left_out[split])


def _run_row(name: str, setups: Sequence[RunSetup], ablation: str) -> list[FinishedRun]:
    """Returns the results of each seed, or nothing if an ablation has no checkpoint to score."""
    runs = []
    for setup in setups:
        log.info("Row %r, seed %d.", name, setup.settings.seed)
        if not (run := _run_once(setup, ablation)):
            log.warning(
                f"The row {name!r} is left out, since the best checkpoint in {setup.folder.path} "
                "is gone. Restore it, or delete that folder to train the run again."
            )
            return []
        runs.append(run)
    return runs


def _run_once(setup: RunSetup, ablation: str) -> FinishedRun | None:
    settings, workdir = setup.settings, setup.folder
    family, dataset = setup.open()
    family = setup.completed(family, dataset)
    if _is_done(setup, family):
        log.info("Already trained." if ablation else "Already done.")
    else:
        run_experiment(family, dataset, workdir)
        jax.clear_caches()  # Otherwise every row's compiled programs would stay in memory.
    results = ResultFiles(workdir.path, _reported_split(settings))
    if ablation:
        ablated = _ablated(setup, ablation)
        if not ablated.is_done():
            if ablated.lacks_checkpoint():
                return None
            ablated.score(family, dataset)
            jax.clear_caches()
        results = ablated.results

    def read_scores() -> Scores:
        reported, val = (
            ResultFiles(results.folder, split).read_scores() or {}
            for split in (results.split, "val")
        )
        rows = read_rows(results.folder)  # An ablation has none, since it trains nothing.
        # A row that an earlier release finished has the data's format in place of its name.
        data = data_set_name(dataset, settings.data.source)
        return reported | {
            "settings": reported["settings"] | {"data": data},
            "val_cider": val.get("cider"),
            "train_seconds": rows[-1].get("seconds") if rows else None,
        }

    predictions = _predictions(results, family, dataset) if hosts.is_leader() else []
    return FinishedRun(hosts.on_leader(read_scores), predictions)


def _predictions(results: ResultFiles, family: Family, dataset: Dataset) -> list[Prediction]:
    predicted = read_predictions(results.read_predictions())
    examples = split_reader(family, dataset, results.split).examples
    videos = {video_id(e.id, ""): Annotation(e.events, may_be_absent=True) for e in examples}
    return by_span(predicted, videos)


def _is_done(setup: RunSetup, opened: Family | None = None) -> bool:
    """Returns whether a run has its results. Its data and weights are compared once `opened`."""
    settings = opened.settings if opened else setup.settings
    provenance = opened.components.provenance if opened else None
    results = ResultFiles(setup.folder.path, _reported_split(settings))

    def check() -> bool:
        if not setup.begun or differences(
            setup.begun, settings, provenance, Policy.NO_EFFECT_ON_A_RUN
        ):
            return False
        is_scored = setup.folder.is_finished() and bool(results.read_scores())
        return is_scored and results.predictions.exists()

    return hosts.on_leader(check)


def departures(
    table: Mapping[str, Any],
    row: Mapping[str, Any],
    settings: Settings,
    overrides: Mapping[str, Any],
) -> list[str]:
    """Returns a note for each way in which a row differs from the paper's experiment."""
    notes = [*table.get("notes", ()), *row.get("notes", ())]
    paper_weights = row.get("paper_weights", table.get("paper_weights"))
    if paper_weights and paper_weights.lower() not in settings.encoder.weights.lower():
        ours = public_value("encoder.weights", settings.encoder.weights)
        notes.append(f"The paper's backbone has {paper_weights} weights; ours has {ours}.")
    if settings.data.validation:
        notes.append(
            "Part of train is held out to choose the checkpoint; the paper trains on all of it and "
            "keeps the last (data.validation=False)."
        )
    others = [
        f"{name}={public_value(name, value)}"
        for name, value in overrides.items()
        if name not in ("data.validation", "encoder.weights")  # These have their own notes.
        and Policy.NEUTRAL not in policy_of(name)
    ]
    if others:
        notes.append(f"Set for every row: {', '.join(others)}.")
    return notes
