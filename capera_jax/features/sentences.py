"""The inputs of text-only training: each caption's own embedding, with noise."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from capera_jax import build, files
from capera_jax.annotations.records import Example
from capera_jax.data.layouts import Clips, Item
from capera_jax.features.cache import Cache, Job
from capera_jax.features.frozen import FrozenBackbone
from capera_jax.weights import siglip

SENTENCES_IN_AN_ENTRY = 128
Embedding = Float[np.ndarray, "1 width"]


def noisy(length: float, embedding: Embedding, rng: np.random.Generator) -> Embedding:
    """Adds noise of about this length to an embedding of length 1."""
    return embedding + length * embedding.size**-0.5 * rng.standard_normal(embedding.shape, "f")


def sentence_layout(config: ConfigDict, examples: Sequence[Example], weights: str | None) -> Clips:
    """One item for each caption. `weights` is the digest of SigLIP's."""
    items = [
        Item(i, (replace(event, captions=(caption,)),))
        for i, example in enumerate(examples)
        for event in example.events
        for caption in event.captions
    ]
    embeddings = embed(config, [item.events[0].captions[0] for item in items], weights)
    noise = partial(noisy, config.text_only.noise)
    return Clips(items, lambda item: embeddings[item.events[0].captions[0]], noise)


def embed(config: ConfigDict, texts: Sequence[str], weights: str | None) -> dict[str, Embedding]:
    """Each text's embedding, of length 1, through the feature cache."""
    source, dtype = config.encoder.weights, build.dtype(config)
    module = siglip.text_tower(source, dtype)
    tokens, places = np.unique(
        siglip.tokenize(source, texts, module.length), axis=0, return_inverse=True
    )
    tower = FrozenBackbone(module, partial(siglip.text_variables, source, module))
    affects = {"text": weights, "dtype": np.dtype(dtype).name}
    cache = Cache.of(build.cache_dir(config), "features", tower, 4 * module.output, **affects)
    groups = np.split(tokens, range(SENTENCES_IN_AN_ENTRY, len(tokens), SENTENCES_IN_AN_ENTRY))
    names = [files.digest(rows.tolist()) for rows in groups]
    shards, _ = cache.fill(names, [Job(len(rows), [rows.copy]) for rows in groups], "the captions")
    embeddings = np.concatenate([shards[name] for name in names])
    embeddings /= np.linalg.norm(embeddings, axis=-1, keepdims=True)
    return {text: embeddings[place] for text, place in zip(texts, places, strict=True)}
