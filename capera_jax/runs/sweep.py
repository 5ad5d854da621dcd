"""Runs a table's rows one after another, each in a workdir of its own."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from capera_jax import build, files, hosts
from capera_jax.errors import InputError
from capera_jax.report import tables
from capera_jax.runs import experiment
from capera_jax.runs.config import assign, check, flatten, get_config
from capera_jax.runs.inputs import prepare_dataset
from capera_jax.runs.workdir import Workdir
from capera_jax.training.logs import read_rows
from capera_jax.weights.backbones import weights_digest

# These say where and how a run is done, and leave its result alone.
CIRCUMSTANCES = (
    "cache_dir",
    "data.source",
    "data.workers",
    "mesh.",
    "train.log_every",
    "train.remat",
    "train.shapes",
)
log = logging.getLogger(__name__)


def run_sweep(
    sweep: ConfigDict, folder: Path, overrides: Mapping[str, Any], seeds: Sequence[int] = ()
) -> str:
    """Trains the rows that are not done, writes table.md and table.csv, and returns the former."""
    if "rows" not in sweep or "base" not in sweep:
        raise InputError(
            "This config is one experiment, not a table with `base` and `rows`. Use `train`."
        )
    if "seed" in overrides:
        raise InputError("A sweep's seeds are set with --seeds=0,1,2")
    seeds = list(dict.fromkeys(seeds or sweep.get("seeds", [0])))
    configs = [assign(get_config(sweep.base), {**row["fields"], **overrides}) for row in sweep.rows]
    names = [re.sub(r"\W+", "-", row["name"].lower()).strip("-") for row in sweep.rows]
    if len(set(names)) < len(names):
        raise InputError("Each row of a sweep needs a name of its own.")
    for config in configs:
        check(config)
        build.encoder(config)
    if fixed := sorted({name for row in sweep.rows for name in row["fields"] if name in overrides}):
        log.warning(
            "The rows were to differ in %s, which is now the same in all.", ", ".join(fixed)
        )
    inputs = [identify_inputs(config) for config in configs]  # A missing one shows at once.

    with Workdir(folder).lock():
        rows = []
        for row, name, config, identity in zip(sweep.rows, names, configs, inputs, strict=True):
            runs = []
            for config.seed in seeds:
                log.info("Row %r, seed %d.", row["name"], config.seed)
                runs.append(run_once(config, folder / name / f"seed{config.seed}", identity))
            comparable = "paper" in row and identity.reported_on == tuple(
                sweep.get("paper_data", ())
            )
            notes = departures(sweep, row, config, overrides) if comparable else []
            if runs[0]["settings"]["encoder_weights"] == "random":
                notes.append("The backbone began with RANDOM weights.")
            rows.append(tables.Row(row["name"], runs, row["paper"] if comparable else {}, notes))
        markdown = tables.markdown(sweep.get("title", "Results"), rows)
        if hosts.leads():
            files.write_bytes(folder / "table.md", markdown.encode())
            files.write_bytes(folder / "table.csv", tables.spreadsheet(rows).encode())
    return markdown


class Identity(NamedTuple):
    """What a row's names stand for now."""

    data_digest: str
    weights_digest: str
    reported_on: tuple[str, int]  # The format and the videos; others use a paper's format too.


def identify_inputs(config: ConfigDict) -> Identity:
    dataset = prepare_dataset(config)
    split = "test" if config.train.score_test else "val"
    if not dataset.splits[split].examples:
        raise InputError(f"A sweep reports on the {split} split, and this data has none.")
    supplied = dataset.feature_width
    weights = "" if supplied else weights_digest(build.backbone_spec(build.resolved(config)))
    videos = len(dataset.splits[split]) + len(dataset.left_out[split])
    return Identity(dataset.digest, weights, (dataset.name, videos))


def run_once(config: ConfigDict, workdir: Path, inputs: Identity) -> dict[str, Any]:
    """A row's scores for one seed. They are written down last, and so mark the run as done."""
    fields = {k: v for k, v in flatten(config).items() if not k.startswith(CIRCUMSTANCES)}
    key, path = files.digest([fields, inputs]), workdir / "row.json"
    done = hosts.once(lambda: json.loads(path.read_bytes()) if path.exists() else {})
    if done.get("key") == key:
        log.info("Already done.")
        return done
    results = experiment.train(config, workdir)
    done = results["test" if config.train.score_test else "val"].scores | {
        "key": key,
        "val_cider": results["val"].scores["cider"] if "val" in results else None,
        "train_seconds": hosts.once(lambda: read_rows(workdir)[-1]["seconds"]),
    }
    hosts.once(lambda: files.write_json(path, done))
    jax.clear_caches()  # Or every row's compiled programs would stay in memory.
    return done


def departures(
    sweep: ConfigDict, row: Mapping[str, Any], config: ConfigDict, overrides: Mapping[str, Any]
) -> list[str]:
    """How this row differs from the paper's."""
    notes = [*sweep.get("notes", ()), *row.get("notes", ())]
    theirs = row.get("paper_weights", sweep.get("paper_weights"))
    if theirs and theirs.lower() not in config.encoder.weights.lower():
        notes.append(
            f"The paper's backbone has {theirs} weights; ours has {config.encoder.weights}."
        )
    if config.data.validation:
        notes.append(
            "Part of train is held out to choose the checkpoint; the paper trains on all of it and "
            "keeps the last (data.validation=False)."
        )
    said = (*CIRCUMSTANCES, "data.validation", "encoder.weights")
    if changed := [f"{k}={v}" for k, v in overrides.items() if not k.startswith(said)]:
        notes.append(f"Set for every row: {', '.join(changed)}.")
    return notes
