"""Lists a catalogue's moments and flights by date, and all of its places, from the search index."""

import sqlite3
from typing import Any, NamedTuple

from capera_jax.catalogue.filters import Filter

MOST_POINTS = 5000  # A map with more points than this gets one for each cell of a grid.
_NEWEST_FIRST = "clock DESC, digest"  # Footage with no date comes last.


class Totals(NamedTuple):
    """How much a catalogue holds. `revision` changes with anything that it shows."""

    flights: int
    photos: int
    moments: int
    revision: str


class Listing:
    """The queries for browsing a catalogue. None of them reads an embedding or a thumbnail."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def _run(self, statement: str, *values: Any) -> list[Any]:
        return self._connection.execute(statement, values).fetchall()

    def totals(self) -> Totals:
        """Counts the videos, the photos and the moments."""
        [[flights, photos, moments, *changes]] = self._run(
            "SELECT count(nullif(duration, 0)), count(*) - count(nullif(duration, 0)), "
            "(SELECT count(*) FROM gists), sum(shown), (SELECT max(rowid) FROM results), "
            "(SELECT max(id) FROM corrections), (SELECT max(id) FROM geotags), "
            "(SELECT max(rowid) FROM copies), (SELECT max(id) FROM moments), max(digest) "
            "FROM footage"
        )
        return Totals(flights, photos, moments, " ".join(map(str, [moments, *changes])))

    def moments(self, wanted: Filter, top: int | None) -> list[tuple[str, int]]:
        """Returns the digests and ids of the moments that pass, the newest footage first."""
        test, values = wanted.as_sql()
        order = f"ORDER BY {_NEWEST_FIRST}, start LIMIT ?"
        query = f"SELECT digest, id FROM measurements WHERE {test} {order}"
        return self._run(query, *values, top or -1)

    def flights(self, wanted: Filter, top: int | None) -> list[str]:
        """Returns the digests of the videos in which some moment passes, the newest first."""
        test, values = wanted.as_sql()
        passing = f'SELECT digest FROM measurements WHERE "end" > 0 AND {test}'
        order = f"ORDER BY {_NEWEST_FIRST} LIMIT ?"
        query = f"SELECT digest FROM flights WHERE digest IN ({passing}) {order}"
        return [digest for [digest] in self._run(query, *values, top or -1)]

    def map(self) -> str:
        """Returns JSON: `lines` of [digest, outline], and `points` of [latitude, longitude, count].

        The newest line comes first. The points are of footage with no track, such as photos.
        """
        query = (
            f"SELECT digest, outline FROM flights WHERE outline NOT NULL ORDER BY {_NEWEST_FIRST}"
        )
        lines = ", ".join(f'["{digest}", {outline}]' for digest, outline in self._run(query))
        cells = (
            "SELECT round(avg(latitude), 6) AS north, round(avg(longitude), 6) AS east, "
            "count(*) AS count FROM flights WHERE outline IS NULL AND latitude IS NOT NULL "
            "GROUP BY round(latitude / ?1), round(longitude / ?1)"
        )
        query = f"SELECT count(*), json_group_array(json_array(north, east, count)) FROM ({cells})"
        degrees = 1e-5
        while (found := self._run(query, degrees)[0])[0] > MOST_POINTS:
            degrees *= max(found[0] / MOST_POINTS, 2)
        return f'{{"lines": [{lines}], "points": {found[1]}}}'
