"""The training loop. It never asks which model or objective it has."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import jax
from jax.sharding import Mesh
from tqdm import tqdm

from capera_jax import files, hosts
from capera_jax.data.batches import AT_ONCE, TrainingBatches
from capera_jax.data.packing import Batch
from capera_jax.errors import RunStopped, Terminated
from capera_jax.models.array_types import Variables
from capera_jax.runs.stages import Stage
from capera_jax.sharding import put_share
from capera_jax.threads import read_ahead
from capera_jax.training.checkpoints import Checkpoints
from capera_jax.training.logs import InputWatch, Logs, Meter
from capera_jax.training.step import State, Step
from capera_jax.training.utilisation import peak_flops

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loop:
    batches: TrainingBatches
    validate: Callable[[Variables], float | None]  # CIDEr-D, or None with no val split.
    checkpoints: Checkpoints
    workdir: Path
    mesh: Mesh
    log_every: int
    checkpoint_every: int
    patience: int = 0
    decodes: bool = False  # Whether batches are decoded from video, rather than read from a cache.
    workers: int = 0  # The processes that then do it.
    profile: range = range(0)
    watch: InputWatch = field(default_factory=InputWatch)

    def is_over(self, stage: Stage, step: int) -> bool:
        """Whether the stage has reached its end, or has gone too long without a better score."""
        best = self.checkpoints.best
        waited = step - step % self.checkpoint_every - max(best, stage.first) if best else 0
        return step >= stage.last or 0 < self.patience * self.checkpoint_every <= waited

    def run(
        self, stage: Stage, take_step: Step, flops: Callable[[Batch], float], state: State
    ) -> None:
        """Goes from `state` to the stage's end, and leaves the result in the checkpoints."""
        first, measured = int(state.step), None
        meter = Meter(self.batches.batching.size, peak := peak_flops())
        with contextlib.ExitStack() as stack:
            steps, workers = range(first, stage.last), self.workers if self.decodes else 0
            send = partial(put_share, mesh=self.mesh, axis=1)
            batches = read_ahead(self.batches, steps, 2 if workers else AT_ONCE, workers, send)
            stack.callback(batches.close)
            if logs := hosts.leads() and Logs(self.workdir, first):
                stack.callback(logs.close)
            asked_to_stop = stack.enter_context(hosts.stop_requests())
            tracing = stack.enter_context(contextlib.ExitStack())
            shown = {"unit": "step", "initial": first, "mininterval": 1, "disable": not logs}
            bar = stack.enter_context(tqdm(None, stage.name, stage.last, **shown))

            for step in range(first + 1, stage.last + 1):
                if step in self.profile and step == max(self.profile.start, first + 1) and logs:
                    tracing.enter_context(self._trace())
                asked = time.monotonic()
                batch = next(batches)
                waited, previous = time.monotonic() - asked, measured
                with jax.transfer_guard("disallow"):
                    state, measured = take_step(state, batch)
                meter.add(measured, flops(batch) if peak else 0, waited)
                jax.block_until_ready(previous)  # The host stays one step ahead, and no more.
                if step + 1 == self.profile.stop:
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
                if due and (cider := self.validate(state.variables)) is not None:
                    scalars["val_cider"] = cider
                    log.info("Step %d: loss %.3f, val CIDEr-D %.1f.", step, scalars["loss"], cider)
                stopping = stopping or asked_to_stop()  # Validation takes a while.
                if logs:
                    logs.write(step, scalars, publish=due or stopping)
                if due or stopping:
                    self.checkpoints.save(step, state, scalars.get("val_cider"))
                if stopping:
                    raise Terminated(f"Saved step {step:,}. The same command resumes the run.")
                if due and step < stage.last and self.is_over(stage, step):
                    log.info(
                        "Stopping early: no better score since step %d.", self.checkpoints.best
                    )
                    return
                meter.reset()

    @contextlib.contextmanager
    def _trace(self) -> Iterator[None]:
        here = files.local(folder := self.workdir / "tensorboard")
        with jax.profiler.trace(here):
            yield
        if files.in_bucket(folder):
            files.copy(here / "plugins", folder / "plugins")
        log.info("The profile is in %s.", folder / "plugins" / "profile")

    def _finite(self, scalars: dict[str, float], step: int) -> dict[str, float]:
        """A mean keeps any NaN since the last row, so a spoilt state is never saved."""
        if math.isfinite(scalars["loss"] + scalars["gradient_norm"]):
            return scalars
        latest = self.checkpoints.latest
        raise RunStopped(
            f"The loss or its gradient stopped being finite by step {step:,}. "
            + (f"The checkpoint of step {latest:,} is kept." if latest else "Nothing was saved.")
            + "\nLower train.learning_rate or set train.clip_norm, in a new --workdir."
        )
