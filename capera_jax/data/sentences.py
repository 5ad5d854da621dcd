"""Sentences through SigLIP's text tower, and through the feature cache."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from capera_jax.data.code_version import backbone_version
from capera_jax.data.feature_cache import Cache, Job
from capera_jax.models.backbones import BackboneSpec, weights_digest
from capera_jax.models.frozen import FrozenBackbone
from capera_jax.models.siglip import weights as siglip
from capera_jax.storage import files

SENTENCES_IN_AN_ENTRY = 128
Embedding = Float[np.ndarray, "1 width"]


def embed(
    texts: Sequence[str], spec: BackboneSpec, dtype: Any, cache_dir: Path
) -> dict[str, Embedding]:
    """Each text's embedding, of length 1."""
    module = siglip.text_tower(spec.weights, dtype)
    load = partial(siglip.text_variables, spec.weights, module)
    tower = FrozenBackbone(module, load)
    cache = Cache.of(cache_dir, "features", tower, 4 * module.output, _cache_key(spec, dtype))

    tokens = siglip.TextTokenizer(spec.weights, module.length)(texts)
    distinct, places = np.unique(tokens, axis=0, return_inverse=True)
    groups = np.split(distinct, range(SENTENCES_IN_AN_ENTRY, len(distinct), SENTENCES_IN_AN_ENTRY))
    names = [files.digest(rows.tolist()) for rows in groups]
    shards, _ = cache.fill(names, [Job(len(rows), [rows.copy]) for rows in groups], "the captions")
    embeddings = np.concatenate([shards[name] for name in names])
    embeddings /= np.linalg.norm(embeddings, axis=-1, keepdims=True)
    return {text: embeddings[place] for text, place in zip(texts, places, strict=True)}


def _cache_key(spec: BackboneSpec, dtype: Any) -> dict[str, str]:
    # The weights' digest covers the frame count, on which no text depends.
    weights = weights_digest(replace(spec, frames=1))
    return {"text": weights, "dtype": np.dtype(dtype).name, "code": backbone_version(spec.name)}
