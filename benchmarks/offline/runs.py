"""The product's own commands, and the figures that they leave.

Each is run twice. `start` prepares and compiles, beside other processes. `measure` has the machine
to itself, and finds its programs in the cache.
"""

import csv
import itertools
import json
import shutil
import statistics
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import workload
from benchmarks.offline.bundle import ROOT
from benchmarks.offline.processes import Process, Workspace
from benchmarks.offline.scale import TOY, Scale
from benchmarks.parts import PartFailed, Result

FLIGHTS = "flights"  # The folder of footage for `caption` and `index`.
# The names in metrics.jsonl, and ours. A run logs no utilisation on a device of unknown peak.
SPEEDS = {
    "flop_utilisation": "utilisation",
    "input_wait": "input_wait",
    "examples_per_second": "examples_per_second",
}
Rows = list[dict[str, float]]


@dataclass(frozen=True)
class Run:
    name: str
    workspace: Workspace
    fields: dict[str, Any]  # These override the config's.

    def capera(self, deadline: float, *arguments: str) -> AbstractContextManager[Process]:
        return self.workspace.python(["-m", "capera_jax.main", *arguments], self.name, deadline)

    @property
    def flags(self) -> Iterator[str]:
        return (f"--config.{name}={value}" for name, value in self.fields.items())

    @property
    def output(self) -> Path:
        return self.workspace.folder / "runs" / self.name


@dataclass(frozen=True)
class Training(Run):
    """It is killed once it has a checkpoint, and the same command then resumes it."""

    config: str

    def start(self, deadline: float) -> Result:
        with self._train(deadline) as process:
            for _ in process.polls():
                if self._latest_checkpoint():
                    break
        if process.popen.returncode == 0:
            raise PartFailed("The run ended before it could be killed.")
        return {
            "killed_after_step": self._latest_checkpoint(),
            "seconds": process.seconds,
            "compile_seconds": process.compile_seconds,
        }

    def measure(self, deadline: float) -> Result:
        first = self._latest_checkpoint()
        try:
            with self._train(deadline) as process:
                process.wait()
        except PartFailed as failure:
            failure.figures = self._speeds(first)
            raise
        figures = self._speeds(first) | {"resumed_from_step": first, "seconds": process.seconds}
        if first and f"Resuming from step {first:,}." not in process.messages():
            raise PartFailed(f"The run did not resume from step {first}.", figures)
        steps = [row["step"] for row in self._rows()]
        if steps != list(range(steps[0], self._latest_checkpoint() + 1, steps[0])):
            raise PartFailed("metrics.jsonl repeats or lacks some steps.", figures)
        return figures | {"compile_seconds": process.compile_seconds}

    def _train(self, deadline: float) -> AbstractContextManager[Process]:
        config = ROOT / "configs" / f"{self.config}.py"
        return self.capera(deadline, f"--config={config}", f"--workdir={self.output}", *self.flags)

    def _latest_checkpoint(self) -> int:
        """Orbax gives a checkpoint's folder its plain number only when it is complete."""
        names = (path.name for path in self.output.glob("checkpoints/*"))
        return max(map(int, filter(str.isdecimal, names)), default=0)

    def _rows(self) -> Rows:
        path = self.output / "metrics.jsonl"
        *whole, _ = (path.read_text() if path.exists() else "").split("\n")
        return [json.loads(line) for line in whole]

    def _speeds(self, first: int) -> Result:
        rows = [row for row in self._rows() if row["step"] > first]
        return median_speeds(rows) | (projected_minutes(rows) if self.name == "frozen" else {})


def median_speeds(rows: Rows) -> Result:
    """A median passes over the rows in which a program was loaded or a checkpoint saved."""
    logged = {ours: [row[name] for row in rows if name in row] for name, ours in SPEEDS.items()}
    return {name: statistics.median(values) for name, values in logged.items() if values}


def projected_minutes(rows: Rows) -> Result:
    """Scales the median time between validations, with their checkpoints, to all of CapERA."""
    periods = list(itertools.pairwise(row for row in rows if "val_cider" in row))
    if not periods:
        return {}
    step_seconds = statistics.median(
        (after["seconds"] - before["seconds"]) / (after["step"] - before["step"])
        for before, after in periods
    )
    steps = workload.EPOCHS * workload.CLIPS / workload.BATCH_SIZE
    return {"minutes_for_50_epochs": steps * step_seconds / 60}


@dataclass(frozen=True)
class Captioning(Run):
    """It finds and captions the events of all flights with the default model."""

    flights: int

    def start(self, deadline: float) -> Result:
        process, captions = self._describe(deadline)
        files = {row["file"] for row in captions if row["caption"]}
        if len(files) != self.flights:
            raise PartFailed(f"Only {len(files)} of the {self.flights} files have captions.")
        footage = sum(float(row["end"]) - float(row["start"]) for row in captions)
        return {
            "events": len(captions),
            "times_real_time": footage / process.seconds,
            "seconds": process.seconds,
            "compile_seconds": process.compile_seconds,
        }

    def measure(self, deadline: float) -> Result:
        return self.start(deadline)

    def _describe(self, deadline: float) -> tuple[Process, list[dict[str, Any]]]:
        """Returns the ended process, and a row for each event."""
        with self.capera(deadline, "caption", FLIGHTS, "--format=jsonl", *self.flags) as process:
            return process, [json.loads(line) for line in process.wait().splitlines()]


class Indexing(Captioning):
    """It makes a new catalogue of all flights each time."""

    def start(self, deadline: float) -> Result:
        figures = self.measure(deadline)
        arguments = "search", f"--index={self.output}", "--format=jsonl", "smoke"
        with self.capera(deadline, *arguments) as process:
            if not process.wait().strip():
                raise PartFailed("`search` found nothing in the catalogue.", figures)
        return figures

    def measure(self, deadline: float) -> Result:
        return super().start(deadline)

    def _describe(self, deadline: float) -> tuple[Process, list[dict[str, Any]]]:
        shutil.rmtree(self.output, ignore_errors=True)
        arguments = "index", FLIGHTS, f"--output={self.output}", *self.flags
        with self.capera(deadline, *arguments) as process:
            process.wait()
        with (self.output / "captions.csv").open(encoding="utf-8-sig") as table:
            return process, list(csv.DictReader(table))


def all_runs(workspace: Workspace, scale: Scale) -> dict[str, Training | Captioning]:
    """Returns the runs by name. Those that are cut short also compile their step only once."""

    def cut_short(steps: int, checkpoint_every: int, log_every: int = 10) -> dict[str, Any]:
        fields = {"steps": steps, "checkpoint_every": checkpoint_every, "log_every": log_every}
        return {f"train.{name}": value for name, value in (fields | {"shapes": 1}).items()}

    unscored, length = {"train.score_test": False}, {"decode.max_length": scale.caption_tokens}
    tuned = {"encoder.frozen": False}
    fields = {
        "fine_tuning": cut_short(200, 100) | unscored | tuned,
        "frozen": {},
        "dnc": cut_short(16, 6, log_every=2) | unscored,
        "lora": cut_short(200, 100) | unscored | length,
    }
    if scale is TOY:
        fields = {name: given | cut_short(50, 10, 5) | length for name, given in fields.items()}
        for name, sizes in toy_sizes().items():
            fields[name] |= sizes
    runs = (
        Training("fine_tuning", workspace, fields["fine_tuning"], "timesformer"),
        Training("frozen", workspace, fields["frozen"], "timesformer"),
        Training("dnc", workspace, fields["dnc"], "dnc_packed"),
        Training("lora", workspace, fields["lora"], "smolvlm_500m"),
        Captioning("caption", workspace, length, scale.flights),
        Indexing("index", workspace, length, scale.flights),
    )
    return {run.name: run for run in runs}


def toy_sizes() -> dict[str, dict[str, Any]]:
    """Returns the fields that shrink the models whose sizes do not come with their weights."""

    def copied(prefix: str, module: Any, names: str) -> dict[str, Any]:
        return {f"{prefix}.{name}": getattr(module, name) for name in names.split()}

    sizes = TOY.sizes
    clips = copied("encoder.sizes", sizes.backbone, "image_size width layers heads hidden")
    clips |= copied("decoder", sizes.decoder, "width layers heads")
    dnc = copied("memory", sizes.dnc, "controller slots slot_width read_heads")
    dnc |= {"decoder.width": 16, "decoder.embedding": 8, "train.batch_size": 8}
    return {"fine_tuning": clips, "frozen": clips, "dnc": dnc}
