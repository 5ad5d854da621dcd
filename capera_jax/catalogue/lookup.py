"""Looks up the moments and the flights that users name by an id or a path."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from capera_jax.catalogue.corrections import moment_for
from capera_jax.catalogue.filters import Filter
from capera_jax.catalogue.flights import Flight
from capera_jax.catalogue.records import FootageRecord, Geotags, Match, Moment
from capera_jax.catalogue.store import Store
from capera_jax.errors import InputError, printable
from capera_jax.storage.files import expanded

_MOST_ID = 2**63 - 1  # SQLite holds no larger integer.


class NotInCatalogue(InputError):
    """An id or a name is of nothing that the catalogue has."""


def shown(store: Store, id: int) -> Match:
    """Returns the moment of an id, or the one in its place if its video has been cut anew."""
    with store.snapshot():
        if not (located := 0 < id <= _MOST_ID and store.locate(id)):
            raise _no_moment(id)
        digest, span = located
        return _listed(store.footage(digest)[0], moment_for(span, store.moments(digest)))


def thumbnail(store: Store, id: int) -> bytes:
    """Returns a moment's thumbnail."""
    if not (picture := 0 < id <= _MOST_ID and store.thumbnail(id)):
        raise _no_moment(id)
    return picture


def newest(store: Store, wanted: Filter, top: int | None) -> list[Match]:
    """Returns the moments that pass a filter: the newest footage first, and each in its order."""
    with store.snapshot():
        return [_listed(*own) for own in with_footage(store, store.listing.moments(wanted, top))]


def with_footage(
    store: Store, keys: Sequence[tuple[str, int]]
) -> list[tuple[FootageRecord, Moment]]:
    """Returns the footage and the shown moment for each digest and id."""
    needed = defaultdict[str, list[int]](list)
    for digest, id in keys:
        needed[digest].append(id)
    footage = {digest: store.footage(digest)[0] for digest in needed}
    moments = {m.id: m for digest, ids in needed.items() for m in store.moments(digest, ids)}
    return [(footage[digest], moments[id]) for digest, id in keys]


def flight(store: Store, digest: str) -> Flight:
    """Returns the summary of a video or a photo."""
    if not (found := digest and store.footage(printable(digest))):
        raise NotInCatalogue(f"The catalogue has no flight with the id {digest!r}.")
    return Flight.of(found[0], store.geotags(digest) or Geotags(), store.moments(digest))


def digests(store: Store, name: str) -> list[str]:
    """Returns the footage that an id, a path, the end of a path, or a folder names."""
    if name and store.copies(printable(name)):
        return [name]
    given = expanded(name)
    whole = given.resolve() if given.is_dir() else given.parent.resolve() / given.name
    ending = [part.casefold() for part in given.parts]

    def is_named(path: Path) -> bool:
        last = [part.casefold() for part in path.parts[-len(ending) :]]
        return last == ending or path.parts[: len(whole.parts)] == whole.parts

    if found := name and sorted({copy.digest for copy in store.copies() if is_named(copy.path)}):
        return found
    raise NotInCatalogue(
        f"The catalogue has no flight called {name!r}. Give a file's name, its path or its folder."
    )


def _listed(footage: FootageRecord, moment: Moment) -> Match:
    return Match(None, (moment.start + moment.end) / 2, True, footage, moment)


def _no_moment(id: int) -> NotInCatalogue:
    return NotInCatalogue(f"The catalogue has no moment {id}. `search` gives the id of each hit.")
