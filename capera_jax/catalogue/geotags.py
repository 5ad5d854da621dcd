"""Decides which geotags footage has, so that a log that is lost or cut short costs no place."""

import math
from collections.abc import Iterable

from capera_jax.annotations.segments import Span
from capera_jax.catalogue.records import Geotags
from capera_jax.media.log_alignment import AGREEMENT
from capera_jax.media.tracks import Track, every_second, fix_at, outline
from capera_jax.media.whereabouts import Whereabouts


def updated(stored: Geotags | None, found: Whereabouts, spans: Iterable[Span]) -> Geotags:
    """Returns the geotags to use, given the stored ones and what a copy of the footage shows."""
    filmed = found.filmed.isoformat(timespec="seconds") if found.filmed else ""
    middles = [fix_at(found.track, (start + end) / 2) for start, end in spans]
    fixes = sorted({*every_second(found.track), *filter(None, middles)})
    fresh = Geotags(filmed, fixes, outline(found.track) if found.is_aligned else [])
    if stored is None:
        return fresh
    if not found.source:
        return stored._replace(filmed=stored.filmed or filmed)
    is_lesser = stored.version == fresh.version and _is_part_of(fresh.fixes, stored.fixes)
    return stored if is_lesser else fresh


def _is_part_of(part: Track, whole: Track) -> bool:
    """Returns whether a track is shorter than another, and agrees with it as far as it goes."""
    counterparts = ((fix, fix_at(whole, fix.time)) for fix in part)
    return _count_seconds(part) < _count_seconds(whole) and all(
        other and math.hypot(*fix.place.offset(other.place)) <= AGREEMENT
        for fix, other in counterparts
    )


def _count_seconds(track: Track) -> int:
    return len({math.floor(fix.time) for fix in track})
