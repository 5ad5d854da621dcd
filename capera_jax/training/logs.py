"""Measures a run as it goes, and writes metrics.jsonl and TensorBoard events."""

import json
import logging
import time
import uuid
from pathlib import Path
from typing import Any

import jax
from clu import metrics
from jaxtyping import Array
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from capera_jax.evaluation.learning_curves import read_rows
from capera_jax.parallel import hosts
from capera_jax.storage import files

PUBLISH_SECONDS = 60  # How far a bucket's copy may lag, between checkpoints.
HIGH_WAIT, STARVED_SECONDS = 0.1, 60
Means = dict[str, metrics.Average]
log = logging.getLogger(__name__)


@jax.jit
def _add(means: Means, measured: dict[str, Array]) -> Means:
    new = {name: metrics.Average.from_model_output(value) for name, value in measured.items()}
    return {name: means[name].merge(mean) if means else mean for name, mean in new.items()}


class Meter:
    """Averages the steps' measurements on the device, and times them."""

    def __init__(self, batch_size: int, peak_flops: float | None) -> None:
        self.batch_size, self.peak_flops = batch_size, peak_flops
        self.reset()

    def reset(self) -> None:
        """Begins a new interval."""
        self.means: Means = {}
        self.steps, self.flops, self.waited, self.since = 0, 0.0, 0.0, time.monotonic()

    def add(self, measured: dict[str, Array], flops: float, waited: float) -> None:
        """Adds one step's measurements, its FLOPs, and the seconds that it waited for input."""
        self.means, self.steps = _add(self.means, measured), self.steps + 1
        self.flops, self.waited = self.flops + flops, self.waited + waited

    @property
    def seconds(self) -> float:
        """The time since the last reset."""
        return time.monotonic() - self.since

    def summary(self) -> dict[str, float]:
        """Returns the means and the speed since the last reset."""
        scalars = {name: float(mean.compute()) for name, mean in jax.device_get(self.means).items()}
        seconds = self.seconds
        scalars["examples_per_second"] = self.steps * self.batch_size / seconds
        scalars["input_wait"] = self.waited / seconds
        if self.peak_flops and self.flops:
            scalars["flop_utilisation"] = self.flops / seconds / self.peak_flops
        return scalars


class InputWatch:
    """Warns once if the devices have kept waiting for input for a minute."""

    def __init__(self) -> None:
        self.starved, self.warned = 0.0, False

    def add(self, input_wait: float, seconds: float, decodes: bool) -> None:
        """Takes the share of an interval that was spent waiting, and the interval's length."""
        self.starved = self.starved + seconds if input_wait > HIGH_WAIT else 0
        if self.starved < STARVED_SECONDS or self.warned:
            return
        self.warned = True
        remedy = (
            "Each clip is decoded at every step. Give --config.cache_dir a disk with room for the "
            "frames, or raise --config.data.workers on a host with more cores."
            if decodes
            else "Put --config.cache_dir, and any supplied features, on a fast local disk."
        )
        log.warning("The devices wait for input %.0f%% of the time. %s", 100 * input_wait, remedy)


class Logs:
    """Writes a row for each logged step on the leader's disk, and copies the files to any bucket.

    clu's writers and periodic actions would import TensorFlow, so events go through tensorboardX.
    """

    def __init__(self, workdir: Path, step: int) -> None:
        if not hosts.is_leader():
            return
        self.workdir, self.local_folder = workdir, files.local(workdir)
        self.rows, self.published = self.local_folder / "metrics.jsonl", time.monotonic()
        # Steps after the checkpoint that a run resumes from will be taken again.
        rows = [row for row in read_rows(workdir) if row["step"] <= step]
        files.write_bytes(self.rows, "".join(json.dumps(row) + "\n" for row in rows).encode())
        self.started = time.monotonic() - (rows[-1].get("seconds", 0) if rows else 0)

        folder, suffix = self.local_folder / "tensorboard", f".{uuid.uuid4().hex[:8]}"
        folder.mkdir(exist_ok=True)
        self.board = EventsWriter(str(folder / "events"), suffix)
        self.events = next(folder.glob(f"*{suffix}"))
        self._write_event(step + 1, session_log=SessionLog(status=SessionLog.START))

    def _write_event(self, step: int, **content: Any) -> None:
        self.board.write_event(Event(wall_time=time.time(), step=step, **content))

    def write(self, step: int, scalars: dict[str, float], publish: bool = False) -> None:
        """Logs a step. With `publish`, the files are copied to any bucket at once."""
        if not hosts.is_leader():
            return
        row = {"step": step, **scalars, "seconds": time.monotonic() - self.started}
        with self.rows.open("a") as file:
            file.write(json.dumps(row) + "\n")
        for name, value in scalars.items():
            self._write_event(step, summary=scalar(name, value))
        self.board.flush()
        late = time.monotonic() - self.published > PUBLISH_SECONDS
        if files.in_bucket(self.workdir) and (publish or late):
            for path in (self.rows, self.events):
                files.copy(path, self.workdir / str(path.relative_to(self.local_folder)))
            self.published = time.monotonic()

    def close(self) -> None:
        """Closes TensorBoard's file."""
        if hosts.is_leader():
            self.board.close()
