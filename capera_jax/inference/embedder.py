"""Runs SigLIP, which puts frames and phrases in one space."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from capera_jax.errors import printable, refuse_if
from capera_jax.media.video import Frame
from capera_jax.models import backbones
from capera_jax.models.backbones import BackboneSpec
from capera_jax.models.frozen import FrozenBackbone
from capera_jax.models.siglip import weights as siglip
from capera_jax.models.siglip.model import SiglipRegions
from capera_jax.nn.precision import compute_dtype, fastest_precision, precision
from capera_jax.parallel.batching import clips_per_device, is_one_cpu, window_sizes
from capera_jax.parallel.devices import on_cpu
from capera_jax.storage.cache import Cache
from capera_jax.storage.files import expanded
from capera_jax.weights.converted import converted_once
from capera_jax.weights.tensors import Tensors, checkpoint_digest, pinned
from capera_jax.weights.trees import Tree

TEXT_DTYPE = jnp.float32  # A query is then the same on every machine, and one takes little time.


class Embedder:
    """Embeds frames and queries. Each tower is loaded when it is first used."""

    def __init__(self, weights: str, cache: Cache, dtype: str | None = None) -> None:
        """`dtype` is as in a config, and is for the image tower. By default it is the fastest."""
        path = expanded(weights)
        self.weights = str(path.absolute()) if path.exists() else pinned(weights)
        self.cache = cache  # It keeps the digest, converted weights, and phrases that recur.
        self.digest = checkpoint_digest(self.weights, cache)
        self.precision = precision(dtype or fastest_precision())
        spec = BackboneSpec("siglip", self.weights, frames=1)
        self.spec = spec = replace(spec, sizes=backbones.stated_sizes(spec.name, spec.weights))
        module = backbones.make_backbone(spec, compute_dtype(self.precision))
        self.size = module.image_size
        self.resample = backbones.stated_resample(spec.name, spec.weights) or module.resample
        load = partial(backbones.converted_variables, spec, self.precision, cache)
        self._image_encoder = FrozenBackbone(module, load)
        sizes: Any = spec.sizes
        regional = SiglipRegions(**sizes, dtype=module.dtype)
        self._region_encoder = FrozenBackbone(regional, lambda: self._image_encoder.variables)
        mesh = self._image_encoder.mesh
        # One CPU gains nothing from a batch, and each file is then stored as soon as it is done.
        self.batch_sizes = (1, 1) if is_one_cpu(mesh) else window_sizes(mesh.size)
        self._text_tower = siglip.text_tower(self.weights, TEXT_DTYPE)
        self._embed_text = jax.jit(self._unit_text)

    def frames(self, frames: Iterable[Frame]) -> Float[np.ndarray, "frames width"]:
        """Returns each frame's unit embedding."""
        return _unit_embeddings(self._image_encoder, frames)[:, 0]

    def regions(self, frames: Iterable[Frame]) -> Float[np.ndarray, "frames regions width"]:
        """Returns the unit embeddings of each frame's small squares, at the same cost."""
        return _unit_embeddings(self._region_encoder, frames)

    def count_too_long(self, texts: Iterable[str]) -> int:
        """Returns how many of the texts have more tokens than the text tower reads."""
        return self._tokenizer.count_too_long([*map(printable, texts)])

    def check(self, query: str) -> None:
        """Refuses a query that the text tower would cut short."""
        refuse_if(
            self.count_too_long([query]),
            f"The query {query[:40]!r}... is over the limit of {self._text_tower.length} tokens. "
            "Say it in fewer words.",
        )

    def text(self, query: str) -> Float[jax.Array, " width"]:
        """Starts to embed a query, and returns at once, so that other work can overlap it."""
        [tokens], tower = self._tokenizer([printable(query)]), self._text_tower
        words = self._tensors.rows(siglip.WORD_TABLE, (tower.vocabulary, tower.width), tokens)
        return self._embed_text(self._text_layers, words)

    def _unit_text(self, layers: Tree, words: Float[jax.Array, "length width"]) -> jax.Array:
        """Runs the tower with the query's own words for a table, so that no others are read."""
        tower, tokens = self._text_tower.clone(vocabulary=len(words)), jnp.arange(len(words))[None]
        variables = {"params": layers | {"table": words}}
        embedding = jnp.asarray(tower.apply(variables, tokens)).ravel()
        return embedding / jnp.linalg.norm(embedding)

    @cached_property
    def _tokenizer(self) -> siglip.TextTokenizer:
        return siglip.TextTokenizer(self.weights, self._text_tower.length, self.cache)

    @cached_property
    def _tensors(self) -> Tensors:
        return Tensors.open(self.weights)

    @cached_property
    def _text_layers(self) -> Tree:
        convert = partial(siglip.text_layers, self.weights, self._text_tower)
        affects = "text", self.digest, self._text_tower.heads
        return jax.device_put(converted_once(self.cache, convert, [], *affects))


def _unit_embeddings(
    encoder: FrozenBackbone, frames: Iterable[Frame]
) -> Float[np.ndarray, "frames tokens width"]:
    """A CPU takes one frame at a time, since a moment has few."""
    per_device = (1,) if on_cpu() else clips_per_device()
    embeddings = np.stack(list(encoder((frame[None] for frame in frames), per_device)))
    return embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True).clip(min=1e-12)
