"""A run's folder, or an export: what it was trained with, and whether a config may resume it."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util
from ml_collections import ConfigDict

from capera_jax import files, hosts, locks
from capera_jax.errors import InputError, some
from capera_jax.runs.config import SIZES, assign, flatten, get_config

FORMAT = 1
OUTPUTS = {
    *("vocabulary.json", "training_captions.json", "backbone.safetensors", "parameters.txt"),
    *("checkpoints", "metrics.jsonl", "predictions", "scores", "report.html", "finished"),
}
# What a resumed run may change. Data and weights may move, since their content is compared.
MAY_CHANGE = (
    "cache_dir",
    "dtype",
    "data.source",
    "data.skip_bad",
    "data.workers",
    "encoder.weights",
    "memory.videos_per_lane",
    "text_only.temperature",
    "train.start_from",
    "train.patience",
    "self_critical.",
    "train.epochs",
    "train.steps",
    "train.accumulate",
    "train.remat",
    "train.shapes",
    "train.log_every",
    "train.checkpoint_every",
    "train.score_test",
    "decode.",
    "mesh.",
)


@dataclass(frozen=True)
class Provenance:
    """What a config's names stood for when the run began."""

    data_digest: str
    weights_digest: str | None  # This is None with supplied features,
    feature_width: int | None  # and this is None without them.
    captions: int  # In train.


def saved_steps(folder: Path) -> list[int]:
    """The finished checkpoints. On a disk Orbax renames one when it is; in a bucket it marks it."""
    steps = sorted(int(name) for name in files.names(folder) if name.isdecimal())
    if files.in_bucket(folder):
        return [step for step in steps if (folder / f"{step}/commit_success.txt").exists()]
    return steps


def write_arrays(path: Path, tree: dict[str, Any]) -> None:
    flat = traverse_util.flatten_dict(tree, sep="/")
    arrays = {name: np.asarray(array, order="C") for name, array in flat.items()}
    files.write_bytes(path, safetensors.numpy.save(arrays))


def read_arrays(path: Path) -> dict[str, Any]:
    try:
        if files.in_bucket(path):
            flat = safetensors.numpy.load(path.read_bytes())
        else:
            flat = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from error
    return traverse_util.unflatten_dict(flat, sep="/")


class Workdir:
    def __init__(self, path: str | Path) -> None:
        self.path = files.location(path)
        self.record = self.path / "config.json"
        self.vocabulary = self.path / "vocabulary.json"
        self.captions = self.path / "training_captions.json"
        self.backbone = self.path / "backbone.safetensors"
        self.exported = self.path / "model.safetensors"  # An export's, in place of checkpoints.
        self.checkpoints = self.path / "checkpoints"
        self.finished = self.path / "finished"

    @property
    def started(self) -> bool:
        """Whether there is training to lose."""
        return bool(saved_steps(self.checkpoints))

    def read(self) -> tuple[ConfigDict, Provenance]:
        try:
            stored = json.loads(self.record.read_bytes())
            if stored["format"] > FORMAT:
                raise InputError(f"{self.path} was written by a newer capera_jax. Upgrade it.")
            fields, provenance = flatten(stored["config"]), Provenance(**stored["provenance"])
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self.path} is not a workdir or an export: it has no config.json of ours.\n"
                "Give a folder that `train` wrote, such as runs/timesformer."
            ) from error
        return assign(get_config("base"), fields), provenance

    def write(self, config: ConfigDict, provenance: Provenance) -> None:
        stored = {"format": FORMAT, "config": config.to_dict(), "provenance": asdict(provenance)}
        files.write_json(self.record, stored)

    def check_resume(self, config: ConfigDict, provenance: Provenance | None = None) -> None:
        """Refuses to go on from checkpoints of another model, data set, recipe or seed."""
        if self.exported.exists():
            raise InputError(
                f"{self.path} holds an exported model. Choose another --workdir; to go on from "
                "these weights, name this folder in --config.train.start_from."
            )
        if not self.started:
            if self.record.exists():
                self.read()  # Never overwrite another program's config.json.
            elif taken := sorted(files.names(self.path) & OUTPUTS):
                raise InputError(
                    f"{self.path} is not a workdir, and training would replace its {some(taken)}."
                    "\nChoose another --workdir."
                )
            return
        old_config, old = self.read()
        before, now = flatten(old_config), flatten(config)
        if not provenance:  # The sizes that come with the weights are not yet known.
            now = {k: v for k, v in before.items() if k.startswith(SIZES)} | now
        differences = [
            f"{name} was {before.get(name)!r} and is now {now.get(name)!r}"
            for name in sorted(before.keys() | now.keys())
            if before.get(name) != now.get(name) and not name.startswith(MAY_CHANGE)
        ]
        if provenance and provenance.data_digest != old.data_digest:
            differences.append(f"data.source ({config.data.source}) holds other clips or captions")
        if provenance and provenance.weights_digest != old.weights_digest:
            differences.append(f"encoder.weights ({config.encoder.weights}) are other weights")
        if differences:
            raise InputError(
                f"{self.path} holds a different run:\n  " + "\n  ".join(differences) + "\n"
                "Give this one a folder of its own with --workdir, or set the fields back."
            )

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keeps other runs out. The leader holds the lock for all hosts."""
        with contextlib.ExitStack() as stack:
            hosts.once(lambda: stack.enter_context(locks.lock(self.path)))
            yield
