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
# A step without validation is saved with this score, which is below any CIDEr-D. Orbax would warn
# of a save without metrics, and earlier releases made such saves.
UNSCORED = -1
log = logging.getLogger(__name__)


@jax.jit
def checksum(tree: Any) -> UInt32[Array, ""]:
    """Returns a sum that no sharding changes. Orbax alone would not notice a flipped bit."""
    words = (jax.lax.bitcast_convert_type(x, jnp.uint32) for x in jax.tree.leaves(tree))
    return sum((x.sum() for x in words), jnp.uint32(0))


def saved_steps(folder: Path) -> list[int]:
    """Returns the steps of the complete checkpoints, without copies named like "best_500"."""
    paths = ocp.utils.checkpoint_steps_paths(folder) if folder.exists() else []
    return sorted(int(path.name) for path in paths if path.name.isdecimal())


class _Writer(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """Orbax asks only for its log, which would upset the count of `hosts.stop_requests`."""
        return False


class Checkpoints:
    """Reads and writes a run's checkpoints. All hosts must make each call.

    Nothing is written before `resume` or `save` is called.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writer: _Writer | None = None
        # Each host reads alone, so that a fault on one leaves no other waiting at a barrier.
        me = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
        options = ocp.CheckpointManagerOptions(
            create=False, lightweight_initialize=True, multiprocessing_options=alone
        )
        self._reader = ocp.CheckpointManager(folder, options=options)

    def steps(self) -> list[int]:
        """Returns the saved steps, the latest first, after any save in progress has ended."""
        if self._writer:
            self._writer.wait_until_finished()
        return hosts.on_leader(lambda: saved_steps(self.folder))[::-1]

    @property
    def latest(self) -> int:
        """The latest saved step, or 0 if there is none."""
        return max(self.steps(), default=0)

    def variables(self, which: str, abstract: Variables) -> tuple[int, Variables]:
        """Restores "best", "latest" or a numbered step. Without val, the latest is the best."""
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
        step, items = self._first_intact(steps, {"variables": checkpointed(abstract)})
        return step, items["variables"]

    def resume(self, abstract: TrainState) -> TrainState | None:
        """Restores the latest intact state, and moves damaged checkpoints to damaged/."""
        if not (steps := self.steps()):
            return None
        intact, items = self._first_intact(steps, _items(abstract))

        def clear_the_way() -> None:
            for step in steps:
                if step > intact or _fault(functools.partial(self._check_metadata, step)):
                    self._set_aside(step)

        hosts.on_leader(clear_the_way)
        return TrainState(variables=items["variables"], **items["training"])

    def save(self, step: int, state: TrainState, cider: float | None) -> None:
        """Returns once the state is copied. It is written in the background, and appears whole."""
        items = {
            name: ocp.args.StandardSave({"arrays": arrays, "checksum": int(checksum(arrays))})
            for name, arrays in _items(state).items()
        }
        metrics = checksums.signed({"cider": UNSCORED if cider is None else cider})
        self._writer = self._writer or _open_writer(self.folder)
        self._writer.save(step, args=ocp.args.Composite(**items), metrics=metrics, force=True)

    def close(self) -> None:
        """Waits for any save in progress, and releases Orbax's threads."""
        if self._writer:
            self._writer.close()

    def ciders(self) -> dict[int, float]:
        """Returns the validation CIDEr-D of each step that has one."""
        steps = self.steps()
        scores = hosts.on_leader(lambda: [self._cider(step) for step in steps])
        return {step: score for step, score in zip(steps, scores, strict=True) if score >= 0}

    def _cider(self, step: int) -> float:
        """Returns a step's validation score, or UNSCORED if it has none."""
        if fault := _fault(functools.partial(self._check_metadata, step)):
            log.warning(f"The checkpoint of step {step} is damaged, and passed over: {fault}")
            return UNSCORED
        return (self._reader.metrics(step) or {"cider": UNSCORED})["cider"]

    def _first_intact(self, steps: list[int], abstract: Mapping[str, Any]) -> tuple[int, Any]:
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
    """Splits a state in two, so that captioning need not read the optimizer's part."""
    training = {"step": state.step, "optimizer": state.optimizer}
    return {"variables": checkpointed(state.variables), "training": training}


def _open_writer(folder: Path) -> _Writer:
    cider, policies = operator.itemgetter("cider"), ocp.checkpoint_managers
    best = policies.BestN(get_metric_fn=cider, n=1, keep_checkpoints_without_metrics=False)
    options = ocp.CheckpointManagerOptions(
        best_fn=cider,
        preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
        cleanup_tmp_directories=True,
    )
    return _Writer(folder, options=options)


def _fault(read: Callable[[], object]) -> str:
    """Returns what is wrong with the files, or "". An error in reaching them is raised."""
    try:
        read()
    except Exception as error:  # TensorStore and Orbax raise nearly anything, even this.
        cause = error.__cause__ or error
        unreachable = isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError)
        if unreachable or re.search(TEMPORARY, f"{type(cause).__name__}: {cause}"):
            raise
        return str(cause).partition("\n")[0][:200] or repr(error)
    return ""
