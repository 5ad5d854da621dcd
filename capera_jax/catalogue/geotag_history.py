"""Merges new geotags with stored ones, so that a lost, short or stray log costs no places."""

import logging
import math
from collections.abc import Sequence

from capera_jax.catalogue.records import Geotags
from capera_jax.media.geotags import FileGeotags
from capera_jax.media.log_alignment import AGREEMENT_METRES
from capera_jax.media.spans import Span
from capera_jax.media.tracks import Fix, Track, every_second, fix_at, fix_of_span, outline

log = logging.getLogger(__name__)


def updated(
    stored: Geotags | None, found: FileGeotags, spans: Sequence[Span], log_changed: bool
) -> Geotags:
    """Returns the geotags to use, given the stored ones and what one copy of the footage shows.

    `log_changed` says that this copy was known before, with another log or none.
    """
    filmed = found.filmed.isoformat(timespec="seconds") if found.filmed else ""
    middles = [fix_of_span(found.track, *span) for span in spans]
    fixes = sorted({*every_second(found.track), *filter(None, middles)}, key=lambda f: f[:2])
    fresh = Geotags(filmed, fixes, outline(found.track) if found.is_aligned else [])
    if stored is None or (found.source and _is_better(fresh, stored, found, log_changed)):
        return fresh
    return _carried_over(stored._replace(filmed=stored.filmed or filmed), spans)


def _is_better(fresh: Geotags, stored: Geotags, found: FileGeotags, log_changed: bool) -> bool:
    if found.outlasts_video and stored.version == 1:  # Version 1 used all of it.
        return True
    if stored.track and not found.is_aligned:
        return False
    if _agree(fresh.fixes, stored.fixes):
        is_shorter = len(fresh.track) < len(stored.track)
        return not is_shorter and _count_seconds(fresh.fixes) >= _count_seconds(stored.fixes)
    # Cameras reuse names, so a video is easily copied to lie beside another flight's log.
    outcome = "It replaces them" if log_changed else "They stay, unless that log is saved again"
    log.warning("%s contradicts the places in the catalogue. %s.", found.source, outcome)
    return log_changed


def _agree(first: Track, second: Track) -> bool:
    """Returns whether two tracks are close at each time for which both have a fix."""
    pairs = ((fix_at(first, fix.time), fix) for fix in second)
    return all(
        math.hypot(*one.place.offset(other.place)) <= AGREEMENT_METRES
        for one, other in pairs
        if one
    )


def _count_seconds(track: Track) -> int:
    return len({math.floor(fix.time) for fix in track})


def _carried_over(stored: Geotags, spans: Sequence[Span]) -> Geotags:
    """Gives each new span a fix from within it, as version 1 stored only one for each moment."""
    if stored.version > 1:
        return stored
    fixes = list(stored.fixes)
    for start, end in spans:
        held = [fix for fix in stored.fixes if start <= fix.time <= end]
        if held and not fix_of_span(stored.fixes, start, end):
            fixes.append(Fix((start + end) / 2, held[len(held) // 2].place))
    return stored._replace(fixes=sorted(fixes))
