"""A model folder that needs nothing else."""

from pathlib import Path

import numpy as np

from capera_jax import files
from capera_jax.errors import own_errors, refuse_if, some
from capera_jax.runs.assembly import Assembly
from capera_jax.runs.config import Overrides, overridden
from capera_jax.runs.workdir import Workdir, as_record
from capera_jax.settings import Settings
from capera_jax.sharding import to_host
from capera_jax.weights.saved import as_safetensors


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
    contents = {
        target.vocabulary: source.vocabulary.read_bytes(),
        target.captions: source.captions.read_bytes(),
        target.exported: as_safetensors(to_host(variables) | {"step": np.int32(step)}),
    }
    if parts.frozen:
        contents[target.backbone] = as_safetensors(parts.frozen.load())
    digests = {path.name: files.bytes_digest(content) for path, content in contents.items()}
    settings = overridden(assembly.settings, {"cache_dir": Settings().cache_dir})
    contents[target.record] = as_record(settings, parts.provenance, digests)
    _check_empty(target)  # Again, since loading took a while.
    files.write_together(contents)
    return step


def _check_empty(target: Workdir) -> None:
    found = sorted(name for name in files.names(target.path) if not name.startswith("."))
    way_out = "Choose another --output."
    refuse_if(target.path.is_file(), f"{target.path} is a file, not an empty folder. {way_out}")
    refuse_if(found, f"{target.path} is not an empty folder: it holds {some(found)}. {way_out}")
