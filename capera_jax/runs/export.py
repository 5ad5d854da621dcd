"""A model folder that needs nothing else."""

from pathlib import Path

import numpy as np

from capera_jax import files
from capera_jax.errors import InputError, own_errors
from capera_jax.runs.assembly import Assembly
from capera_jax.runs.config import Overrides, overridden
from capera_jax.runs.workdir import Workdir
from capera_jax.settings import Settings
from capera_jax.sharding import to_host
from capera_jax.weights.saved import write_arrays


@own_errors()
def export(
    model: str | Path,
    output: str | Path,
    *,
    checkpoint: str | int = "best",
    overrides: Overrides = None,
) -> int:
    """Writes a model folder that needs no workdir, cache or network, and returns its step.

    Args:
        model: A workdir or an export.
        output: A new or empty folder.
        checkpoint: "best", "latest" or a step.
        overrides: Fields that the export keeps, such as `{"decode.beam_size": 4}`.
    """
    assembly, target = Assembly.open(model, overrides), Workdir(output)
    _check_empty(target)
    source, parts = assembly.workdir, assembly.family.parts
    step, variables = assembly.restore(checkpoint)
    backbone = parts.frozen.load() if parts.frozen else None
    files.copy(source.vocabulary, target.vocabulary)
    files.copy(source.captions, target.captions)
    write_arrays(target.exported, to_host(variables) | {"step": np.int32(step)})
    target.backbone.unlink(missing_ok=True)
    if backbone:
        write_arrays(target.backbone, backbone)
    settings = overridden(assembly.settings, {"cache_dir": Settings().cache_dir})
    target.write(settings, parts.provenance)  # Last, since it completes the folder.
    return step


def _check_empty(target: Workdir) -> None:
    """An export that was interrupted leaves its vocabulary, and may be written over."""
    ours = {f.name for f in (target.vocabulary, target.captions, target.exported, target.backbone)}
    found = {name for name in files.names(target.path) if not name.startswith(".")}
    interrupted = target.vocabulary.name in found and found <= ours
    if target.path.is_file() or (found and not interrupted):
        raise InputError(f"{target.path} is not an empty folder. Choose another --output.")
