"""Keeps a catalogue's models in memory from one search or run to the next."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from capera_jax.catalogue.store import Store

if TYPE_CHECKING:
    from capera_jax.inference.caption_reader import CaptionReader
    from capera_jax.inference.embedder import Embedder


class KeptModels:
    """Holds one embedder and one captioner. It imports JAX only when the first is asked for."""

    def __init__(self, weights: str | None, on_load: Callable[[], None] | None) -> None:
        """`weights` may say where the SigLIP lies. `on_load` comes before the first load."""
        self._weights, self._on_load, self._lock = weights, on_load, threading.RLock()
        self._embedder: Embedder | None = None
        self._dtype: str | None = None
        self._captioners: dict[str, CaptionReader] = {}

    def prepare(self) -> None:
        """Does what must come before JAX is used."""
        with self._lock:
            if on_load := self._on_load:
                self._on_load = None
                on_load()

    def embedder(
        self, store: Store, cache_dir: str | None = None, dtype: str | None = None
    ) -> "Embedder":
        """Returns the catalogue's SigLIP. Without a `dtype`, the kept one will do in any type."""
        with self._lock:
            from capera_jax.catalogue.embedder_choice import embedder_of

            digest = store.setting("embedder", {}).get("digest")
            is_other_type = dtype not in (None, self._dtype)
            if not self._embedder or self._embedder.digest != digest or is_other_type:
                self._embedder = embedder_of(store, self._weights, cache_dir, dtype)
                self._dtype = dtype
            return self._embedder

    def captioner(self, key: str, load: Callable[[], "CaptionReader"]) -> "CaptionReader":
        """Returns the captioner that `load` gives, unless the last one had the same key."""
        if key not in self._captioners:
            self._captioners.clear()  # Two of them might not fit in memory.
            self._captioners[key] = load()
        return self._captioners[key]
