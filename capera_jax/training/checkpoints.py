"""Orbax checkpoints: the latest two, and the best by validation CIDEr-D."""

import itertools
import json
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from etils import epath
from jaxtyping import Array, UInt32

from capera_jax import files, hosts
from capera_jax.errors import DamagedCheckpoint, InputError
from capera_jax.models.array_types import Variables
from capera_jax.runs.workdir import saved_steps
from capera_jax.training.step import State

T = TypeVar("T")
PASSING = "RESOURCE_EXHAUSTED|UNAVAILABLE|DEADLINE_EXCEEDED|PERMISSION_DENIED|MemoryError|HttpError"
log = logging.getLogger(__name__)


@jax.jit
def checksum(tree: Any) -> UInt32[Array, ""]:
    """The same under any sharding. Orbax's files alone would let a changed bit through."""
    words = (jax.lax.bitcast_convert_type(x, jnp.uint32) for x in jax.tree.leaves(tree))
    return sum((x.sum() for x in words), jnp.uint32(0))


class Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """Orbax asks only for its log, which would upset the count of `hosts.stop_requests`."""
        return False


class Checkpoints:
    """It writes nothing until it is asked to resume or to save. All hosts must make each call."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._manager: ocp.CheckpointManager | None = None
        self.refresh()

    def refresh(self) -> None:
        """Waits for a save in progress, and looks at what is there."""
        if self._manager:
            self._manager.wait_until_finished()
        listed = hosts.once(lambda: [(s, self._cider(s)) for s in saved_steps(self.folder)])
        self.ciders: dict[int, float | None] = dict(listed)

    def _cider(self, step: int) -> float | None:
        try:
            return json.loads((self.folder / f"{step}/metrics/metrics").read_bytes())["cider"]
        except (FileNotFoundError, ValueError):
            return None

    @property
    def latest(self) -> int:
        return max(self.ciders, default=0)

    @property
    def best(self) -> int:
        """0 while none has been validated."""
        return max(((c, s) for s, c in self.ciders.items() if c is not None), default=(0, 0))[1]

    def variables(self, which: str, abstract: Variables) -> tuple[int, Variables]:
        """Those of "best", "latest" or a step, sharded as asked. With no val, latest is best."""
        self.refresh()
        steps = sorted(self.ciders, reverse=True)
        if which == "best":
            steps.sort(key=lambda step: 1 if (cider := self.ciders[step]) is None else -cider)
        elif which.isdecimal() and int(which) in steps:
            steps = [int(which)]
        elif which != "latest":
            choices = ", ".join(["best", "latest", *map(str, sorted(steps))])
            raise InputError(f"{self.folder} has no checkpoint {which}. Choose one of: {choices}.")
        return self._first_sound(steps, lambda step: self._read(step, "variables", abstract))

    def resume(self, abstract: State) -> State | None:
        """The latest sound state. Damaged checkpoints that are in the way move to damaged/."""

        def read(step: int) -> State:
            training = {"step": abstract.step, "optimizer": abstract.optimizer}
            variables = self._read(step, "variables", abstract.variables)
            return State(variables=variables, **self._read(step, "training", training))

        def clear_the_way() -> None:
            for step in self.ciders:
                if step > sound or self._fault(lambda: self._read_notes(step)):  # noqa: B023
                    places = (
                        self.folder.parent / f"damaged/{step}-{n}" for n in itertools.count(1)
                    )
                    place = next(place for place in places if not place.exists())
                    files.move(self.folder / str(step), place)
                    log.warning("The damaged checkpoint of step %d is now in %s.", step, place)

        if not self.ciders:
            return None
        sound, state = self._first_sound(sorted(self.ciders, reverse=True), read)
        hosts.once(clear_the_way)
        self.refresh()
        return state

    def _first_sound(self, steps: list[int], read: Callable[[int], T]) -> tuple[int, T]:
        for step in steps:
            try:
                return step, read(step)
            except DamagedCheckpoint as error:
                log.warning(
                    "The checkpoint of step %d is damaged, and passed over: %s", step, error
                )
        raise DamagedCheckpoint(
            f"No checkpoint of step {' or '.join(map(str, steps))} in {self.folder} can be read, "
            "and nothing was changed.\nRestore one from a copy, or train in another --workdir."
        )

    def _read_notes(self, step: int) -> None:
        """What Orbax keeps beside the arrays, and fails on when it next saves."""
        json.loads((self.folder / f"{step}/_CHECKPOINT_METADATA").read_bytes())
        if (metrics := self.folder / f"{step}/metrics/metrics").exists():
            json.loads(metrics.read_bytes())

    @staticmethod
    def _fault(read: Callable[[], object]) -> str:
        """What is wrong with the files. Trouble in reaching them is raised, and is no damage."""
        try:
            read()
        except Exception as error:  # TensorStore and Orbax raise nearly anything, even this.
            cause = error.__cause__ or error
            unreachable = isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError)
            if unreachable or re.search(PASSING, f"{type(cause).__name__}: {cause}"):
                raise
            return str(cause).partition("\n")[0][:200] or repr(error)
        return ""

    def _read(self, step: int, name: str, abstract: Any) -> Any:
        """Each host reads alone, so that a fault on one leaves no other waiting at a barrier."""
        stored: dict[str, Any] = {}

        def read() -> None:
            self._read_notes(step)
            wanted = ocp.args.StandardRestore({"arrays": abstract, "checksum": 0})
            path = epath.Path(self.folder / str(step) / name)
            stored.update(ocp.StandardCheckpointHandler().restore(path, args=wanted))

        for fault in filter(None, hosts.gather(self._fault(read))):
            raise DamagedCheckpoint(fault)
        if int(checksum(stored["arrays"])) != stored["checksum"]:
            raise DamagedCheckpoint("its values are not those that were saved")
        return stored["arrays"]

    def save(self, step: int, state: State, cider: float | None) -> None:
        """Returns once the state is copied. It is written in the background, and appears whole."""

        def item(arrays: Any) -> ocp.args.StandardSave:
            return ocp.args.StandardSave({"arrays": arrays, "checksum": int(checksum(arrays))})

        training = {"step": state.step, "optimizer": state.optimizer}
        items = ocp.args.Composite(variables=item(state.variables), training=item(training))
        self._manager = self._manager or self._open()
        metrics = None if cider is None else {"cider": cider}
        self._manager.save(step, args=items, metrics=metrics, force=True)
        self.ciders[step] = cider

    def _open(self) -> ocp.CheckpointManager:
        def cider(metrics: Any) -> float:
            return metrics["cider"]

        policies = ocp.checkpoint_managers
        best = policies.BestN(get_metric_fn=cider, n=1, keep_checkpoints_without_metrics=False)
        options = ocp.CheckpointManagerOptions(
            best_fn=cider,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
            cleanup_tmp_directories=True,
        )
        return Manager(self.folder, options=options)

    def close(self) -> None:
        if self._manager:
            self._manager.close()
