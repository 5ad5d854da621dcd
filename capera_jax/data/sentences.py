"""Embeds sentences with SigLIP's text tower, and caches the embeddings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from capera_jax.data.decoded_splits import backbone_code
from capera_jax.data.feature_cache import Extraction, FeatureCache
from capera_jax.inference.embedder import TEXT_DTYPE, Embedder
from capera_jax.models.backbones import BackboneSpec, weights_digest
from capera_jax.models.frozen import FrozenBackbone
from capera_jax.models.siglip import weights as siglip
from capera_jax.storage import files
from capera_jax.storage.cache import Cache

SENTENCES_IN_AN_ENTRY = 128
Embedding = Float[np.ndarray, "1 width"]


def embed(
    texts: Sequence[str], spec: BackboneSpec, dtype: Any, cache_dir: Path
) -> dict[str, Embedding]:
    """Returns each text's embedding, scaled to length 1."""
    module = siglip.text_tower(spec.weights, dtype)
    load = partial(siglip.text_variables, spec.weights, module)
    # The weights' digest covers the frame count, on which no text depends.
    weights = weights_digest(replace(spec, frames=1), Cache(cache_dir))
    affects = "text", weights, np.dtype(dtype).name
    folder = Cache(cache_dir).folder("features", backbone_code(module), *affects)
    cache = FeatureCache(folder, FrozenBackbone(module, load), 4 * module.output)

    tokens = siglip.TextTokenizer(spec.weights, module.length)(texts)
    distinct, places = np.unique(tokens, axis=0, return_inverse=True)
    groups = np.split(distinct, range(SENTENCES_IN_AN_ENTRY, len(distinct), SENTENCES_IN_AN_ENTRY))
    names = [files.digest(rows.tolist()) for rows in groups]
    extractions = [Extraction(len(rows), [rows.copy]) for rows in groups]
    shards, _ = cache.fill(names, extractions, "the captions")
    embeddings = np.concatenate([shards[name] for name in names])
    embeddings /= np.linalg.norm(embeddings, axis=-1, keepdims=True)
    return {text: embeddings[place] for text, place in zip(texts, places, strict=True)}


def embed_with(embedder: Embedder, texts: Sequence[str]) -> Float[np.ndarray, "texts width"]:
    """Returns what `Embedder.text` gives for each text, from batches that the hosts share."""
    by_text = embed(texts, embedder.spec, TEXT_DTYPE, embedder.cache.cache_dir)
    return np.concatenate([by_text[text] for text in texts])
