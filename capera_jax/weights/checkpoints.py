"""Orbax checkpoints: the latest two, and the best by validation CIDEr-D.

Frozen weights are neither saved nor restored.
"""

import functools
import itertools
import json
import logging
import operator
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from jaxtyping import Array, UInt32

from capera_jax.errors import DamagedCheckpoint, InputError, refuse_if
from capera_jax.nn.variables import TrainState, Variables, checkpointed
from capera_jax.parallel import hosts
from capera_jax.storage import checksums, files

TEMPORARY = (
    "RESOURCE_EXHAUSTED|UNAVAILABLE|DEADLINE_EXCEEDED|PERMISSION_DENIED|MemoryError|HttpError"
)
OTHER_SHAPES = "not compatible with the stored shape|tree structures do not match"
log = logging.getLogger(__name__)


@jax.jit
def checksum(tree: Any) -> UInt32[Array, ""]:
    """The same under any sharding. Orbax's files alone would let a changed bit through."""
    words = (jax.lax.bitcast_convert_type(x, jnp.uint32) for x in jax.tree.leaves(tree))
    return sum((x.sum() for x in words), jnp.uint32(0))


def saved_steps(folder: Path) -> list[int]:
    """Of the complete checkpoints. Orbax would also count a copy named "best_500"."""
    paths = ocp.utils.checkpoint_steps_paths(folder) if folder.exists() else []
    return sorted(int(path.name) for path in paths if path.name.isdecimal())


class Writer(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """Orbax asks only for its log, which would upset the count of `hosts.stop_requests`."""
        return False


class Checkpoints:
    """It writes nothing until it is asked to resume or to save. All hosts must make each call."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writer: Writer | None = None
        # Each host reads alone, so that a fault on one leaves no other waiting at a barrier.
        me = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
        options = ocp.CheckpointManagerOptions(
            create=False, lightweight_initialize=True, multiprocessing_options=alone
        )
        self._reader = ocp.CheckpointManager(folder, options=options)

    def steps(self) -> list[int]:
        """The latest first. It waits for a save in progress."""
        if self._writer:
            self._writer.wait_until_finished()
        return hosts.on_leader(lambda: saved_steps(self.folder))[::-1]

    @property
    def latest(self) -> int:
        return max(self.steps(), default=0)

    def variables(self, which: str, abstract: Variables) -> tuple[int, Variables]:
        """Those of "best", "latest" or a step, sharded as asked. With no val, latest is best."""
        steps = self.steps()
        if not steps:
            raise InputError(f"{self.folder.parent} has no checkpoint yet. Let `train` save one.")
        if which == "best":
            ciders = self.ciders()
            steps.sort(key=lambda step: -ciders.get(step, -1))
        elif which.isdecimal() and int(which) in steps:
            steps = [int(which)]
        elif which != "latest":
            choices = ", ".join(["best", "latest", *map(str, sorted(steps))])
            raise InputError(f"{self.folder} has no checkpoint {which}. Choose one of: {choices}.")
        step, items = self._first_sound(steps, {"variables": checkpointed(abstract)})
        return step, items["variables"]

    def resume(self, abstract: TrainState) -> TrainState | None:
        """The latest sound state. Damaged checkpoints that are in the way move to damaged/."""
        if not (steps := self.steps()):
            return None
        sound, items = self._first_sound(steps, _items(abstract))

        def clear_the_way() -> None:
            for step in steps:
                if step > sound or _fault(functools.partial(self._check_metadata, step)):
                    self._set_aside(step)

        hosts.on_leader(clear_the_way)
        return TrainState(variables=items["variables"], **items["training"])

    def save(self, step: int, state: TrainState, cider: float | None) -> None:
        """Returns once the state is copied. It is written in the background, and appears whole."""
        items = {
            name: ocp.args.StandardSave({"arrays": arrays, "checksum": int(checksum(arrays))})
            for name, arrays in _items(state).items()
        }
        metrics = None if cider is None else checksums.signed({"cider": cider})
        self._writer = self._writer or _open_writer(self.folder)
        self._writer.save(step, args=ocp.args.Composite(**items), metrics=metrics, force=True)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def ciders(self) -> dict[int, float]:
        """The score of each step that has one."""
        steps = self.steps()
        scores = hosts.on_leader(lambda: [self._cider(step) for step in steps])
        return {step: score for step, score in zip(steps, scores, strict=True) if score >= 0}

    def _cider(self, step: int) -> float:
        """Below every score if it has none."""
        if fault := _fault(functools.partial(self._check_metadata, step)):
            log.warning(f"The checkpoint of step {step} is damaged, and passed over: {fault}")
            return -1
        return (self._reader.metrics(step) or {"cider": -1})["cider"]

    def _first_sound(self, steps: list[int], abstract: Mapping[str, Any]) -> tuple[int, Any]:
        for step in steps:
            try:
                return step, self._restore(step, abstract)
            except DamagedCheckpoint as error:
                log.warning(f"The checkpoint of step {step} is damaged, and passed over: {error}")
        raise DamagedCheckpoint(
            f"No checkpoint of step {' or '.join(map(str, steps))} in {self.folder} can be read, "
            "and nothing was changed.\nRestore one from a copy, or train in another --workdir."
        )

    def _restore(self, step: int, abstract: Mapping[str, Any]) -> dict[str, Any]:
        wanted = {
            name: ocp.args.StandardRestore({"arrays": arrays, "checksum": 0})
            for name, arrays in abstract.items()
        }
        stored: dict[str, Any] = {}

        def read() -> None:
            self._check_metadata(step)
            stored.update(self._reader.restore(step, args=ocp.args.Composite(**wanted)))

        if faults := [fault for fault in hosts.gather(_fault(read)) if fault]:
            refuse_if(
                re.search(OTHER_SHAPES, faults[0]),
                f"The checkpoints in {self.folder} are of a model with other parameters, as when a "
                "registered module has been edited.\nUse the module as it was, or another workdir.",
            )
            raise DamagedCheckpoint(faults[0])
        if any(int(checksum(item["arrays"])) != item["checksum"] for item in stored.values()):
            raise DamagedCheckpoint("its values are not those that were saved")
        return {name: item["arrays"] for name, item in stored.items()}

    def _check_metadata(self, step: int) -> None:
        """Orbax restores without these files, but fails on them when it next saves."""
        notes = json.loads((self.folder / f"{step}/_CHECKPOINT_METADATA").read_bytes())
        metrics = self._reader.metrics(step)
        if "metrics" in notes["item_handlers"] and not (metrics and checksums.is_intact(metrics)):
            raise ValueError("its validation score is not the one that was saved")

    def _set_aside(self, step: int) -> None:
        places = (self.folder.parent / f"damaged/{step}-{n}" for n in itertools.count(1))
        place = next(place for place in places if not place.exists())
        files.move(self.folder / str(step), place)
        log.warning("The damaged checkpoint of step %d is now in %s.", step, place)


def _items(state: TrainState) -> dict[str, Any]:
    """The variables lie apart, so that captioning need not read the optimizer's state."""
    training = {"step": state.step, "optimizer": state.optimizer}
    return {"variables": checkpointed(state.variables), "training": training}


def _open_writer(folder: Path) -> Writer:
    cider, policies = operator.itemgetter("cider"), ocp.checkpoint_managers
    best = policies.BestN(get_metric_fn=cider, n=1, keep_checkpoints_without_metrics=False)
    options = ocp.CheckpointManagerOptions(
        best_fn=cider,
        preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
        cleanup_tmp_directories=True,
    )
    return Writer(folder, options=options)


def _fault(read: Callable[[], object]) -> str:
    """What is wrong with the files. Trouble in reaching them is raised, and is no damage."""
    try:
        read()
    except Exception as error:  # TensorStore and Orbax raise nearly anything, even this.
        cause = error.__cause__ or error
        unreachable = isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError)
        if unreachable or re.search(TEMPORARY, f"{type(cause).__name__}: {cause}"):
            raise
        return str(cause).partition("\n")[0][:200] or repr(error)
    return ""
