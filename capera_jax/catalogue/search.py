"""Finds the moments of a catalogue that match words, a picture or another moment."""

import threading
from collections.abc import Callable
from pathlib import Path

from capera_jax.catalogue.confidence import picture_bar
from capera_jax.catalogue.matching import Matcher, PictureMatcher
from capera_jax.catalogue.ranking import Query, Ranker
from capera_jax.catalogue.records import Match
from capera_jax.catalogue.search_index import Ids
from capera_jax.catalogue.store import Store
from capera_jax.catalogue.vectors import Vector, unit
from capera_jax.errors import InputError
from capera_jax.inference.embedder import Embedder
from capera_jax.inference.presence import Presence
from capera_jax.media.video import Video


class Searcher:
    """Keeps a catalogue's vectors in memory between searches, which any thread may ask for."""

    def __init__(self, embedder_of: Callable[[Store], Embedder]) -> None:
        self._embedder_of, self._lock = embedder_of, threading.Lock()
        self._ranker: Ranker | None = None
        self._presences: dict[str, Presence] = {}

    def by_words(self, store: Store, words: str, top: int, among: Ids | None) -> list[Match]:
        """Returns the moments that best match a description."""
        with self._lock:
            embedder = self._embedder_of(store)
            embedder.check(words)
            embedding = embedder.text(words)  # It is computed while the vectors are read.
            ranker = self._current_ranker(store)
            if embedder.digest not in self._presences:
                self._presences = {embedder.digest: Presence.of(embedder)}
            matcher = Matcher(self._presences[embedder.digest], ranker.count)
            return ranker.best(store, Query(embedding, matcher, words), top, among)

    def by_picture(
        self, store: Store, picture: Path | bytes, top: int, among: Ids | None
    ) -> list[Match]:
        """Returns the moments that look most like a photo, or like the middle of a video."""
        name = "The picture" if isinstance(picture, bytes) else None
        with Video(picture, name) as video, self._lock:
            embedder = self._embedder_of(store)
            frames = list(video.frames([video.duration / 2], embedder.size, embedder.resample))
            return self._nearest(store, embedder.frames(frames)[0], top, among, None)

    def by_moment(self, store: Store, id: int, top: int, among: Ids | None) -> list[Match]:
        """Returns the other moments that look most like a shown one. It needs no model."""
        _, pictures, _ = store.search_index.embeddings(id) or (None, None, None)
        if pictures is None:
            raise InputError(
                f"The stored frames of moment {id} are damaged. Index it to mend them."
            )
        with self._lock:
            return self._nearest(store, unit(pictures.frames.mean(axis=0)), top, among, id)

    def _nearest(
        self, store: Store, embedding: Vector, top: int, among: Ids | None, of: int | None
    ) -> list[Match]:
        ranker = self._current_ranker(store)
        matcher = PictureMatcher(picture_bar(ranker.cosines(embedding)))
        return ranker.best(store, Query(embedding, matcher, excluded=of), top, among)

    def _current_ranker(self, store: Store) -> Ranker:
        """Reads the vectors again if a run has changed them."""
        if not self._ranker or self._ranker.fingerprint != store.search_index.fingerprint():
            self._ranker = Ranker(store)
        return self._ranker
