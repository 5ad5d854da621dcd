"""A workdir's checkpoint or an export, loaded onto today's devices."""

import logging
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from capera_jax import build, files
from capera_jax.errors import InputError
from capera_jax.features.frozen import FrozenBackbone
from capera_jax.models.array_types import Variables
from capera_jax.runs.config import assign, check, get_config
from capera_jax.runs.workdir import Workdir, read_arrays, write_arrays
from capera_jax.sharding import make_mesh, place, put, to_host
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.weights.backbones import RANDOM, load_variables, weights_digest

# All else is part of the model. `encoder.weights` may only say where the same weights lie now.
MAY_OVERRIDE = (
    "data.",
    "decode.",
    "mesh.",
    "cache_dir",
    "dtype",
    "encoder.weights",
    "text_only.temperature",
)
log = logging.getLogger(__name__)


class Trained:
    def __init__(
        self, path: str | Path, checkpoint: str = "best", overrides: Mapping[str, Any] | None = None
    ) -> None:
        self.workdir = Workdir(path)
        config, self.provenance = self.workdir.read()
        before, overrides = config.data.to_dict(), overrides or {}
        assign(config, {"mesh.data": -1, "mesh.fsdp": 1, "mesh.tensor": 1, **overrides})
        fixed = [name for name in overrides if not name.startswith(MAY_OVERRIDE)]
        # Another validation rule would score clips that were trained on.
        fixed += [f"data.{k}" for k in ("frames", "validation") if config.data[k] != before[k]]
        if fixed:
            raise InputError(
                f"{fixed[0]} is part of the trained model and cannot change now. You may set "
                "decode.*, mesh.*, cache_dir, dtype, text_only.temperature, and data.* but for "
                "data.frames and data.validation."
            )
        check(config)
        self.config, self.mesh, self.checkpoint = config, make_mesh(**config.mesh), checkpoint
        if "encoder.weights" in overrides:
            self._check_weights()
        vocabulary = Vocabulary.load(self.workdir.vocabulary)
        self.model = build.model(config, len(vocabulary), self.provenance.captions)
        self.predictor = build.predictor(config, self.model, vocabulary, self.mesh, self.workdir)
        self._loaded: tuple[int, Variables] | None = None

    @property
    def step(self) -> int:
        return (self._loaded or self.load(self.checkpoint))[0]

    @property
    def variables(self) -> Variables:
        return (self._loaded or self.load(self.checkpoint))[1]

    def load(self, checkpoint: str) -> tuple[int, Variables]:
        """Makes this checkpoint the one in use."""
        workdir = self.workdir
        batch = build.smallest_batch(self.config, self.provenance.feature_width)
        abstract = place(jax.eval_shape(self.model.init, jax.random.key(0), *batch), self.mesh)
        if workdir.exported.exists():
            stored = read_arrays(workdir.exported)
            step = int(stored.pop("step"))
            if checkpoint not in ("best", "latest", str(step)):
                raise InputError(f"{workdir.path} is an export of step {step}, and has no other.")
            self._loaded = step, jax.tree.map(lambda x, a: put(x, a.sharding), stored, abstract)
        elif workdir.started:
            from capera_jax.training.checkpoints import Checkpoints  # Orbax is slow to import.

            self._loaded = Checkpoints(workdir.checkpoints).variables(checkpoint, abstract)
        else:
            raise InputError(f"{workdir.path} has no checkpoint yet. Let `train` save one.")
        return self._loaded

    def export(self, path: str | Path) -> None:
        """Writes a folder that needs nothing else. Its config.json comes last, and completes it."""
        target, source = Workdir(path), self.workdir
        ours = {file.name for file in (target.exported, target.backbone)}
        ours |= {target.vocabulary.name, target.captions.name}
        found = {name for name in files.names(target.path) if not name.startswith(".")}
        # An export that was interrupted leaves its vocabulary, and may be written over.
        if target.path.is_file() or (found and not {target.vocabulary.name} <= found <= ours):
            raise InputError(f"{target.path} is not an empty folder. Choose another --output.")
        variables = to_host(self.variables) | {"step": np.int32(self.step)}
        backbone = self.backbone.load() if self.backbone else None
        files.copy(source.vocabulary, target.vocabulary)
        files.copy(source.captions, target.captions)
        write_arrays(target.exported, variables)
        target.backbone.unlink(missing_ok=True)
        if backbone:
            write_arrays(target.backbone, backbone)
        target.write(
            assign(self.config, {"cache_dir": get_config("base").cache_dir}), self.provenance
        )

    @cached_property
    def backbone(self) -> FrozenBackbone | None:
        """The frozen backbone. None where it was trained, or the features were supplied."""
        if self.provenance.feature_width or not self.config.encoder.frozen:
            return None
        return FrozenBackbone(build.backbone(self.config), self._backbone_variables)

    def _check_weights(self) -> None:
        spec = build.backbone_spec(self.config)
        if weights_digest(spec) != self.provenance.weights_digest:
            raise InputError(
                f"{spec.weights} are not the weights that {self.workdir.path} was trained on.\n"
                "Say where those lie with --config.encoder.weights=PATH"
            )

    def _backbone_variables(self) -> Variables:
        if self.config.encoder.weights == RANDOM:
            log.warning("This model's backbone has RANDOM weights, not pretrained ones.")
        elif not self.workdir.backbone.exists():
            self._check_weights()
            return load_variables(build.backbone_spec(self.config))
        return read_arrays(self.workdir.backbone)
