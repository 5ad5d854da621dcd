"""The public `Catalogue`, which the command line and the app both call."""

import functools
import logging
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from capera_jax.catalogue import lookup, opening
from capera_jax.catalogue.corrections import checked_correction
from capera_jax.catalogue.filters import Filter
from capera_jax.catalogue.flights import Flight
from capera_jax.catalogue.hits import Hit, Hits
from capera_jax.catalogue.kept_models import KeptModels
from capera_jax.catalogue.listing import Totals
from capera_jax.catalogue.records import Match
from capera_jax.catalogue.search_index import Ids
from capera_jax.catalogue.store import Store
from capera_jax.errors import InputError, refuse_if, translate_errors
from capera_jax.media.finding import PHOTO_SUFFIXES, RAW_SUFFIXES
from capera_jax.pages.rendering import counted
from capera_jax.storage.files import expanded

if TYPE_CHECKING:
    from capera_jax.catalogue.export import ExportResult
    from capera_jax.catalogue.indexing import IndexResult
    from capera_jax.catalogue.search import Searcher

PathName = str | os.PathLike[str]
log = logging.getLogger(__name__)


class Catalogue:
    """A searchable archive of footage in one folder.

    It loads each model once, and holds no file open between calls. Several threads may share it,
    and it sees what other processes add.
    """

    def __init__(
        self,
        folder: PathName,
        *,
        embedder: PathName | None = None,
        on_load: Callable[[], None] | None = None,
    ) -> None:
        """Names a catalogue. The first `index` creates it.

        Args:
            folder: The folder that holds it.
            embedder: The hub id or the folder of a new catalogue's SigLIP, or where the weights of
                an existing one now lie.
            on_load: Is called once, before JAX is first used. Many calls need no JAX. With
                `ray`, each worker calls it instead.
        """
        self.folder = _local(folder)
        self._reader = opening.Reader(self.folder)
        self._loading = None if embedder is None else os.fspath(embedder), on_load
        self._models = KeptModels(*self._loading)
        self._last_filter: tuple[tuple[Filter, str], tuple[Ids, int]] | None = None

    def __repr__(self) -> str:
        return f"Catalogue({str(self.folder)!r})"

    @translate_errors()
    def index(
        self,
        paths: PathName | Iterable[PathName] = (),
        *,
        model: PathName | None = None,
        overrides: Mapping[str, Any] | None = None,
        captions: bool = True,
        places: bool | None = None,
        prune: bool = False,
        ray: str | None = None,
        ray_resources: Mapping[str, int] | str | None = None,
    ) -> "IndexResult":
        """Adds the footage under the paths, and brings the page, the table and the maps up to date.

        Args:
            paths: Folders, videos and photos. Without any, only the outputs are written.
            model: A workdir, an export or a packaged model. None keeps the catalogue's.
            overrides: Config fields of the captioner, such as `{"decode.window": 5}`.
            captions: False indexes for search alone.
            places: False leaves places out of the outputs. None keeps the last choice.
            prune: Forgets footage under the paths that is no longer there.
            ray: The Ray cluster that reads the files: "local", "auto" or "HOST:PORT".
            ray_resources: What each of its workers takes, such as `{"GPU": 1, "CPU": 8}`.
        """
        from capera_jax.catalogue import indexing
        from capera_jax.catalogue.cluster.options import ClusterOptions
        from capera_jax.catalogue.models import ModelOptions

        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        listed = [_local(path) for path in given]
        fields = _as_flags(overrides) if overrides else {}
        refuse_if(
            not captions and (model or set(fields) - {"cache_dir"}),
            "With --nocaptions no captioner runs, so there is no use for --model or its fields.",
        )
        refuse_if(
            not listed and (model or fields),
            "Without a PATH no model runs, so there is no use for --model or fields.",
        )
        refuse_if(prune and not listed, "--prune forgets footage under paths, so give a PATH.")
        refuse_if(
            ray is None and ray_resources is not None, "--ray_resources is for --ray, so give that."
        )
        refuse_if(
            ray is not None and not listed,
            "Without a PATH no model runs, so there is no use for --ray.",
        )
        cluster = None if ray is None else ClusterOptions.parse(ray, ray_resources)
        name = os.fspath(model) if model else None
        options = ModelOptions(name, fields, captions, self._models, *self._loading)
        return indexing.index(
            listed, self.folder, options, places=places, prune=prune, cluster=cluster
        )

    @translate_errors()
    def search(
        self,
        query: PathName | None = None,
        top: int | None = 10,
        *,
        words: str | None = None,
        image: PathName | bytes | None = None,
        like: Hit | int | None = None,
        flight: Flight | PathName | None = None,
        **conditions: Any,
    ) -> Hits:
        """Returns the moments that best match words, a picture or another moment.

        Given none of those, it lists the moments that pass the conditions, the newest flight first.

        Args:
            query: A description, or the path of a photo.
            top: How many hits to return, or None for all.
            words: A description that is never taken for a path.
            image: The path or the content of a picture.
            like: A hit or its id, for more like it.
            flight: Only this flight: its id, its path or the end of that, or a folder.
            **conditions: Any of `after`, `before`, `near`, `mark`, `camera`, `moving`, `height` and
                `speed`, each as its flag takes it, or as a date or a tuple.
        """
        refuse_if(
            sum(one is not None for one in (query, words, image, like)) > 1,
            "Search by words, by --image or by --like, but not by two of them at once.",
        )
        if isinstance(query, str) and not _names_a_photo(query):
            words = query
        elif query is not None:
            image = query
        refuse_if(
            words is not None and not words.strip(), "A query is empty. Say what to look for."
        )
        _check_top(top)
        with self._reader.reading() as store:
            wanted = _filter(store, flight, conditions)
            _, _, count, revision = store.listing.totals()
            among, unknown = self._passing(store, wanted, revision)
            if words is None and image is None and like is None:
                return Hits(lookup.newest(store, wanted, top), "", _left_out(wanted, unknown))
            refuse_if(not count, f"The catalogue in {self.folder} has no footage yet.")
            if words is not None:
                label, matches = words, self._searcher.by_words(store, words, top or count, among)
            elif image is not None:
                picture = image if isinstance(image, bytes) else _local(image)
                label = "a picture" if isinstance(picture, bytes) else picture.name
                matches = self._searcher.by_picture(store, picture, top or count, among)
            else:
                id = _shown(store, like).moment.id
                label = f"more like moment {id}"
                matches = self._searcher.by_moment(store, id, top or count, among)
            return Hits(matches, label, _left_out(wanted, unknown))

    @translate_errors()
    def flights(self, top: int | None = None, **conditions: Any) -> list[Flight]:
        """Returns the videos with a moment that passes `search`'s conditions, the newest first."""
        _check_top(top)
        with self._reader.reading() as store, store.snapshot():
            wanted = _filter(store, conditions.pop("flight", None), conditions)
            return [lookup.flight(store, digest) for digest in store.listing.flights(wanted, top)]

    @translate_errors()
    def flight(self, id: str) -> Flight:
        """Returns the video or the photo that a hit's `flight` names."""
        with self._reader.reading() as store, store.snapshot():
            return lookup.flight(store, id)

    @translate_errors()
    def hit(self, id: Hit | int) -> Hit:
        """Returns a moment as it is now. If its video was cut anew, it is the one in its place."""
        with self._reader.reading() as store:
            return Hit.of(_shown(store, id))

    @translate_errors()
    def thumbnail(self, id: Hit | int) -> bytes:
        """Returns a small picture of a moment as WebP, even if its footage is offline."""
        with self._reader.reading() as store:
            return lookup.thumbnail(store, _id(id))

    @translate_errors()
    def correct(
        self,
        id: Hit | int,
        *,
        caption: str | None = None,
        note: str | None = None,
        mark: str | None = None,
    ) -> Hit:
        """Records what a person says of a moment, and returns the moment. No `index` undoes it.

        None leaves a field as it is, and an empty text takes back what was written there.

        Args:
            id: A hit or its id.
            caption: It is shown and searched in place of the model's.
            note: Any text, which is searched too.
            mark: "confirmed" or "rejected".
        """
        written = checked_correction(caption, note, mark)
        if self._reader.is_outdated():
            self.index()
        with opening.for_writing(self.folder) as store, store.transaction():
            *_, footage, moment = _shown(store, id)
            store.correct(footage.digest, written._replace(start=moment.start, end=moment.end))
            return Hit.of(lookup.shown(store, moment.id))

    @translate_errors()
    def export(
        self, hits: Hit | int | Iterable[Hit | int], folder: PathName, *, places: bool = False
    ) -> "ExportResult":
        """Writes a folder to send, with a clip and a still of each hit, a page and a table.

        It has the corrections as they are now. It holds no private path, and it says where the
        footage was filmed only if `places` is True.
        """
        from capera_jax.catalogue import export

        listed = [hits] if isinstance(hits, Hit | int) else list(hits)
        with self._reader.reading() as store:
            found = [_as_found(_shown(store, hit), hit) for hit in listed]
        return export.write(found, _local(folder), places=places)

    @translate_errors()
    def totals(self) -> Totals:
        """Returns how many flights, photos and moments there are."""
        with self._reader.reading() as store:
            return store.listing.totals()

    @translate_errors()
    def map_json(self) -> str:
        """Returns all tracks and places for the app's map. Its form is not a promise."""
        with self._reader.reading() as store:
            return store.listing.map()

    def _passing(self, store: Store, wanted: Filter, revision: str) -> tuple[Ids | None, int]:
        """Keeps the last filter's result, since many queries in a row share their filter."""
        if not wanted.conditions:
            return None, 0
        key, last = (wanted, revision), self._last_filter
        if not last or last[0] != key:
            last = self._last_filter = key, store.search_index.passing(wanted)
        return last[1]

    @functools.cached_property
    def _searcher(self) -> "Searcher":
        self._models.prepare()
        from capera_jax.catalogue.search import Searcher

        return Searcher(self._models.embedder)


def _local(name: PathName) -> Path:
    refuse_if("://" in os.fspath(name), f"{name} is not on this machine. Copy it here.")
    return expanded(name)


def _names_a_photo(query: str) -> bool:
    """Returns whether a query is a photo's path. A mistyped one counts, so that it is reported."""
    path = Path(query)
    has_suffix = path.suffix.lower() in PHOTO_SUFFIXES | RAW_SUFFIXES
    return has_suffix and (" " not in query or os.sep in query or os.path.isfile(path))  # noqa: PTH113


def _as_flags(overrides: Mapping[str, Any]) -> dict[str, str]:
    """Returns config fields as a command line gives them, which is how a catalogue stores them."""
    from capera_jax.config.reading import flat_overrides

    return {name: str(value) for name, value in flat_overrides(overrides).items()}


def _id(hit: Any) -> int:
    return hit.id if isinstance(hit, Hit) else operator.index(hit)


def _shown(store: Store, hit: Any) -> Match:
    """Returns the moment of a hit or an id as it is now."""
    match = lookup.shown(store, _id(hit))
    if isinstance(hit, Hit) and hit.flight != match.footage.digest:
        raise InputError(f"Moment {hit.id} is from another catalogue.")
    return match


def _check_top(top: int | None) -> None:
    refuse_if(top is not None and top < 1, f"`top` is at least 1, or None for all, not {top}.")


def _filter(store: Store, flight: Flight | PathName | None, conditions: dict[str, Any]) -> Filter:
    wanted = Filter.parse(**conditions)
    if flight is None:
        return wanted
    name = flight.id if isinstance(flight, Flight) else os.fspath(flight)
    return replace(wanted, digests=lookup.digests(store, name))


def _left_out(wanted: Filter, unknown: int) -> str | None:
    """Logs and returns a sentence on the moments that a filter could not judge, if any."""
    if not unknown:
        return None
    lacking = " or no ".join(wanted.needs)
    sentence = f"The filter leaves out {counted(unknown, 'moment')} with no {lacking}."
    log.warning("%s", sentence)
    return sentence


def _as_found(match: Match, hit: Hit | int) -> tuple[str, Match]:
    """Joins what a search said of a moment to what the catalogue now says of it."""
    if not isinstance(hit, Hit):
        return "", match
    is_inside = match.moment.start <= hit.time <= match.moment.end
    time = hit.time if is_inside else match.time
    return hit.query, match._replace(score=hit.score, time=time, confident=hit.confident)
