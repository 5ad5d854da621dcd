"""Exports a model as a folder that needs no other file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capera_jax import families
from capera_jax.config.privacy import without_private_paths
from capera_jax.config.reading import Overrides, with_overrides
from capera_jax.config.settings import Settings
from capera_jax.errors import first_few, refuse_if, translate_errors
from capera_jax.evaluation.result_files import ResultFiles
from capera_jax.families.family import flatten
from capera_jax.families.text_only import CAPTIONS
from capera_jax.families.vlm import VlmFamily
from capera_jax.inference.model_folder import ModelFolder, as_record
from capera_jax.inference.opening import open_model
from capera_jax.nn.variables import FROZEN, checkpointed
from capera_jax.parallel.sharding import to_host
from capera_jax.storage import files
from capera_jax.text.vocabulary import WORDS
from capera_jax.training.model_card import model_card
from capera_jax.weights.saved import as_safetensors, in_dtype

DTYPES = ("float32", "bfloat16")


@translate_errors()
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
        dtype: The type of the stored weights. "bfloat16" rounds them, and halves their size.
        overrides: Fields that the export keeps, such as `{"decode.beam_size": 4}`.
    """
    refuse_if(dtype not in DTYPES, f"An export's dtype is {' or '.join(DTYPES)}, not {dtype!r}.")
    loaded, target = open_model(model, overrides, "export"), ModelFolder(output)
    _check_empty(target)
    source, components = loaded.workdir, loaded.family.components
    consensus = loaded.consensus if loaded.search.samples else None
    if consensus:
        consensus.check_captions()
    step, variables = loaded.restore(checkpoint, may_quantise=False)
    variables = to_host(variables)
    trained = in_dtype(checkpointed(variables), dtype)
    provenance = replace(
        components.provenance, rounded=components.provenance.rounded or dtype != "float32"
    )
    contents = {
        target.vocabulary: loaded.vocabulary.to_bytes(),
        target.exported: as_safetensors(trained | {"step": np.int32(step)}),
    }
    if consensus:
        contents[target.captions] = consensus.path.read_bytes()
    if FROZEN in variables:
        contents[target.frozen] = as_safetensors(variables[FROZEN])
    if components.frozen:
        contents[target.backbone] = as_safetensors(in_dtype(components.backbone_variables(), dtype))
    digests = {path.name: files.bytes_digest(content) for path, content in contents.items()}
    standalone = {"cache_dir": Settings().cache_dir, "vlm.siglip": ""}
    settings = without_private_paths(with_overrides(loaded.settings, standalone))
    # The family that writes files for other programs is never given the paths.
    public_family = families.choose(settings, components.provenance)
    adapters = (
        public_family.adapter_files(variables) if isinstance(public_family, VlmFamily) else {}
    )
    for name, content in adapters.items():
        contents[target.path / name] = content  # It has no checksum, so users may edit it.
    scores = _scores(source) if source else []
    vocabulary = loaded.vocabulary
    has_own_words = settings.decoder.tokenizer == WORDS or vocabulary.is_extended
    card = model_card(
        loaded.settings,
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
    _check_empty(target)  # Something may have appeared while the model was loading.
    files.write_together(contents)
    return step


def _scores(source: ModelFolder) -> list[dict[str, Any]]:
    """Returns the run's own scores, for each split that has any."""
    stored = (ResultFiles(source.path, split).read_scores() for split in ("val", "test"))
    return [scores for scores in stored if scores]


def _data_set_name(scores: list[dict[str, Any]]) -> str:
    """Returns the name in a run's scores. Earlier releases stored the data's format there."""
    settings = scores[0]["settings"] if scores else {}
    return settings["data"] if "data_format" in settings else ""


def _check_empty(target: ModelFolder) -> None:
    found = sorted(name for name in files.names(target.path) if not name.startswith("."))
    way_out = "Choose another --output."
    refuse_if(target.path.is_file(), f"{target.path} is a file, not an empty folder. {way_out}")
    refuse_if(
        found, f"{target.path} is not an empty folder: it holds {first_few(found)}. {way_out}"
    )
