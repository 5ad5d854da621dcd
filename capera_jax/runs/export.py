"""A model folder that needs nothing else."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capera_jax import families, files
from capera_jax.errors import own_errors, refuse_if, some
from capera_jax.families.family import flatten
from capera_jax.families.text_only import CAPTIONS
from capera_jax.models.array_types import FROZEN, without_frozen
from capera_jax.runs.assembly import Assembly
from capera_jax.runs.config import Overrides, overridden
from capera_jax.runs.model_card import model_card
from capera_jax.runs.privacy import without_private_paths
from capera_jax.runs.result_files import ResultFiles
from capera_jax.runs.workdir import Workdir, as_record
from capera_jax.settings import Settings
from capera_jax.sharding import to_host
from capera_jax.text.vocabulary import WORDS
from capera_jax.weights.saved import as_safetensors, bits_as_safetensors, in_dtype

DTYPES = ("float32", "bfloat16")


@own_errors()
def export(
    model: str | Path,
    output: str | Path,
    *,
    checkpoint: str | int = "best",
    dtype: str = "float32",
    overrides: Overrides = None,
) -> int:
    """Writes a model folder that needs no workdir, cache or network, and returns its step.

    The folder is made to be shared. It holds no path of this machine, and it holds the training
    captions only if its search is consensus decoding, which needs them.

    Args:
        model: A workdir, an export, or the config of a model that needs no training.
        output: A new or empty folder.
        checkpoint: "best", "latest" or a step.
        dtype: Of the stored weights. "bfloat16" halves their size, and rounds them.
        overrides: Fields that the export keeps, such as `{"decode.beam_size": 4}`.
    """
    refuse_if(dtype not in DTYPES, f"An export's dtype is {' or '.join(DTYPES)}, not {dtype!r}.")
    assembly, target = Assembly.open(model, overrides, "export"), Workdir(output)
    _check_empty(target)
    source, parts = assembly.workdir, assembly.family.parts
    if assembly.search.samples:
        assembly.consensus.check_captions()
    step, variables = assembly.restore(checkpoint)
    variables = to_host(variables)
    trained = in_dtype(without_frozen(variables), dtype)
    provenance = replace(parts.provenance, rounded=parts.provenance.rounded or dtype != "float32")
    contents = {
        target.vocabulary: assembly.vocabulary.to_bytes(),
        target.exported: as_safetensors(trained | {"step": np.int32(step)}),
    }
    if assembly.search.samples:
        contents[target.captions] = source.captions.read_bytes()
    if FROZEN in variables:
        contents[target.frozen] = bits_as_safetensors(variables[FROZEN])
    if parts.frozen:
        contents[target.backbone] = as_safetensors(in_dtype(parts.frozen.load(), dtype))
    digests = {path.name: files.bytes_digest(content) for path, content in contents.items()}
    settings = without_private_paths(
        overridden(assembly.settings, {"cache_dir": Settings().cache_dir})
    )
    # The family that writes files for other programs is never given the paths.
    public_family = families.choose(settings, parts.provenance)
    for name, content in public_family.extra_files(variables).items():
        contents[target.path / name] = content  # Not ours to read, so users may edit or move it.
    scores = _scores(source)
    vocabulary = assembly.vocabulary
    has_own_words = settings.decoder.tokenizer == WORDS or vocabulary.is_extended
    card = model_card(
        assembly.settings,
        provenance,
        step,
        [split for split in scores if split["settings"]["step"] == step],
        data=_data_set_name(scores),
        holds_captions=target.captions in contents,
        holds_words=has_own_words or vocabulary.trimmed,
        holds_embeddings=CAPTIONS in flatten(trained),
    )
    contents[target.card] = card.encode()
    contents[target.record] = as_record(settings, provenance, digests)
    _check_empty(target)  # Again, since loading took a while.
    files.write_together(contents)
    return step


def _scores(source: Workdir) -> list[dict[str, Any]]:
    """Returns the run's own scores, for each split that has any."""
    stored = (ResultFiles(source.path, split).read_scores() for split in ("val", "test"))
    return [scores for scores in stored if scores]


def _data_set_name(scores: list[dict[str, Any]]) -> str:
    """Returns the name in a run's scores. Earlier releases stored the data's format there."""
    settings = scores[0]["settings"] if scores else {}
    return settings["data"] if "data_format" in settings else ""


def _check_empty(target: Workdir) -> None:
    found = sorted(name for name in files.names(target.path) if not name.startswith("."))
    way_out = "Choose another --output."
    refuse_if(target.path.is_file(), f"{target.path} is a file, not an empty folder. {way_out}")
    refuse_if(found, f"{target.path} is not an empty folder: it holds {some(found)}. {way_out}")
