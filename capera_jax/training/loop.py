"""The training loop, which is the same for every model and objective."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import grain
import jax
from jax.profiler import StepTraceAnnotation, TraceAnnotation
from jax.sharding import Mesh

from capera_jax.data.batches import AT_ONCE
from capera_jax.data.prefetching import prefetch
from capera_jax.errors import RunStopped, Terminated
from capera_jax.evaluation.learning_curves import read_rows
from capera_jax.models.caption_model import Batch
from capera_jax.nn.variables import TrainState, Variables
from capera_jax.parallel import hosts
from capera_jax.parallel.sharding import put_host_shard
from capera_jax.progress import ProgressBar
from capera_jax.storage import files
from capera_jax.training.logs import InputWatch, Logs, Meter
from capera_jax.training.step import Stage, Step
from capera_jax.training.utilisation import peak_flops
from capera_jax.weights.checkpoints import Checkpoints

log = logging.getLogger(__name__)


class BestScore:
    """The best validation score, and the step at which it was first reached."""

    def __init__(self, workdir: Path, checkpoints: Checkpoints) -> None:
        """Reads the earlier scores from the log too, since their checkpoints may be gone."""
        self.score, self.step = -math.inf, 0
        rows = hosts.on_leader(lambda: [row for row in read_rows(workdir) if "val_cider" in row])
        latest = checkpoints.latest
        logged = {row["step"]: row["val_cider"] for row in rows if row["step"] <= latest}
        for step, score in sorted((logged | checkpoints.ciders()).items()):
            self.add(step, score)

    def add(self, step: int, score: float) -> None:
        """Notes a score. One that only equals the best does not count as progress."""
        if score > self.score:
            self.score, self.step = score, step


@dataclass(frozen=True)
class Loop:
    """Takes a stage's steps, and logs, validates and saves along the way."""

    batches: grain.MapDataset[Batch]  # It is indexed by the step.
    batch_size: int
    validate: Callable[[Variables], dict[str, float]]  # It returns nothing if there is no val.
    best: BestScore
    checkpoints: Checkpoints
    workdir: Path
    mesh: Mesh
    log_every: int
    checkpoint_every: int
    patience: int = 0
    decodes: bool = False  # Whether batches are decoded from video, rather than read from a cache.
    workers: int = 0  # The number of processes that decode them.
    profile: range = range(0)
    watch: InputWatch = field(default_factory=InputWatch)

    def is_over(self, stage: Stage, step: int) -> bool:
        """Returns whether the stage has ended, or has gone too long without a better score."""
        if step >= stage.last:
            return True
        if not (self.patience and self.best.step):
            return False
        last_validated = step - step % self.checkpoint_every
        waited = last_validated - max(self.best.step, stage.first)
        return waited >= self.patience * self.checkpoint_every

    def run(
        self, stage: Stage, take_step: Step, flops: Callable[[Batch], float], state: TrainState
    ) -> None:
        """Goes from `state` to the stage's end, and leaves the result in the checkpoints."""
        first, previous, peak = int(state.step), None, peak_flops()
        meter = Meter(self.batch_size, peak)
        with (
            contextlib.closing(self._on_devices(first, stage.last)) as batches,
            contextlib.closing(Logs(self.workdir, first)) as logs,
            hosts.stop_requests() as asked_to_stop,
            contextlib.ExitStack() as tracing,
            _progress_bar(stage, first) as bar,
        ):
            traced = [step for step in self.profile if step > first and hosts.is_leader()]
            for step in range(first + 1, stage.last + 1):
                if traced and step == traced[0]:
                    tracing.enter_context(self._trace())
                asked = time.monotonic()
                with TraceAnnotation("input_wait"):
                    batch = next(batches)
                waited = time.monotonic() - asked
                with StepTraceAnnotation("step", step_num=step), jax.transfer_guard("disallow"):
                    state, measured = take_step(state, batch)
                meter.add(measured, flops(batch) if peak else 0, waited)
                jax.block_until_ready(previous)  # The host stays one step ahead, and no more.
                previous = measured
                if traced and step == traced[-1]:
                    jax.block_until_ready(measured)
                    tracing.close()
                bar.update()

                due = step % self.checkpoint_every == 0 or step == stage.last
                stopping = asked_to_stop()
                if not (due or stopping or step % self.log_every == 0):
                    continue
                scalars = self._finite(meter.summary(), step)
                self.watch.add(scalars["input_wait"], meter.seconds, self.decodes)
                bar.set_postfix(loss=f"{scalars['loss']:.3f}", refresh=False)
                if due and (validated := self.validate(state.variables)):
                    scalars |= validated
                    self.best.add(step, validated["val_cider"])
                    log.info("Step %d: %s.", step, _described(scalars))
                stopping = stopping or asked_to_stop()  # Validation takes a while.
                logs.write(step, scalars, publish=due or stopping)
                if due or stopping:
                    self.checkpoints.save(step, state, scalars.get("val_cider"))
                if stopping:
                    raise Terminated(f"Saved step {step:,}. The same command resumes the run.")
                if due and step < stage.last and self.is_over(stage, step):
                    log.info("Stopping early: no better score since step %d.", self.best.step)
                    return
                meter.reset()

    def _on_devices(self, first: int, last: int) -> Generator[Batch, None, None]:
        workers = self.workers if self.decodes else 0
        threads = 2 if workers else AT_ONCE
        send = partial(put_host_shard, mesh=self.mesh, axis=1)
        return prefetch(self.batches[first:last], threads, workers, send)

    @contextlib.contextmanager
    def _trace(self) -> Iterator[None]:
        here = files.local(folder := self.workdir / "tensorboard")
        options = jax.profiler.ProfileOptions()
        # It would hook into every thread, and crash on one that a save is just starting or ending.
        options.python_tracer_level = 0
        with jax.profiler.trace(here, profiler_options=options):
            yield
        if files.in_bucket(folder):
            files.copy(here / "plugins", folder / "plugins")
        log.info("The profile is in %s.", folder / "plugins" / "profile")

    def _finite(self, scalars: dict[str, float], step: int) -> dict[str, float]:
        """Stops the run on a NaN. A mean keeps any NaN, so a spoilt state is never saved."""
        if math.isfinite(scalars["loss"] + scalars["gradient_norm"]):
            return scalars
        latest = self.checkpoints.latest
        raise RunStopped(
            f"The loss or its gradient stopped being finite by step {step:,}. "
            + (f"The checkpoint of step {latest:,} is kept." if latest else "Nothing was saved.")
            + "\nLower train.learning_rate or set train.clip_norm, in a new --workdir."
        )


def _described(scalars: dict[str, float]) -> str:
    val_loss = f", val loss {scalars['val_loss']:.3f}" if "val_loss" in scalars else ""
    return f"loss {scalars['loss']:.3f}{val_loss}, val CIDEr-D {scalars['val_cider']:.1f}"


def _progress_bar(stage: Stage, step: int) -> ProgressBar:
    hidden = not hosts.is_leader()
    return ProgressBar(
        desc=stage.name, total=stage.last, initial=step, unit="step", mininterval=1, disable=hidden
    )
