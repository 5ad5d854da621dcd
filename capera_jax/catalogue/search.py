"""Runs the `search` command, and writes its hits as text or as JSON."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from capera_jax.catalogue import opening
from capera_jax.catalogue.embedder_choice import embedder_of
from capera_jax.catalogue.filters import Filter
from capera_jax.catalogue.ranking import Hit, Ranker
from capera_jax.catalogue.search_index import Ids
from capera_jax.catalogue.store import Store
from capera_jax.errors import printable, refuse_if
from capera_jax.inference.presence import Presence
from capera_jax.inference.transcripts import measurements
from capera_jax.pages.rendering import clock, counted
from capera_jax.text.formats import as_json

# A message calls the filter's fields by these names.
FIELD_NAMES = {"camera": "single camera motion", "moving": "measured motion"}
log = logging.getLogger(__name__)


def search(
    folder: Path, queries: Sequence[str], top: int, weights: str | None, wanted: Filter
) -> Iterator[tuple[str, list[Hit]]]:
    """Yields each query with its best hits. `weights` may say where the catalogue's SigLIP lies."""
    refuse_if(not all(map(str.strip, queries)), "A query is empty. Say what to look for.")
    with opening.for_reading(folder) as catalogue:
        refuse_if(not catalogue.count_moments(), f"The catalogue in {folder} has no footage yet.")
        embedder = embedder_of(catalogue, weights)
        for query in queries:
            embedder.check(query)
        ranker, among = Ranker(catalogue, Presence.of(embedder)), _passing(catalogue, wanted)
        for query in queries:
            yield query, ranker.best(query, embedder.text(query), top, among)


def _passing(catalogue: Store, wanted: Filter) -> Ids | None:
    """Returns the moments that pass a filter, or None if it has no condition."""
    if not wanted.conditions:
        return None
    ids, unknown = catalogue.search_index.passing(wanted)
    if unknown:
        fields = " or no ".join(FIELD_NAMES.get(name, name) for name in wanted.conditions)
        log.warning("The filter leaves out %s with no %s.", counted(unknown, "moment"), fields)
    return ids


def caveat(query: str, hits: Sequence[Hit]) -> str | None:
    """Returns what the user must be told if no hit is confident."""
    if not hits:
        return f'No moment passes the filter for "{query}".'
    if not any(hit.confident for hit in hits):
        return f'No confident match for "{query}". These are only the nearest moments.'
    return None


def as_jsonl(query: str, hits: Sequence[Hit]) -> str:
    """Returns a line of JSON for each hit."""
    rows = (
        {"query": query, "rank": rank, "score": round(hit.score, 5)}
        | hit.moment.row(hit.footage.path)
        | {"id": hit.moment.id, "time": round(hit.time, 3)}
        | {"online": hit.footage.online, "confident": hit.confident}
        for rank, hit in enumerate(hits, 1)
    )
    return "".join(f"{as_json(row)}\n" for row in rows)


def as_text(query: str, hits: Sequence[Hit]) -> str:
    """Returns the query, any caveat, and then a numbered line for each hit."""
    lines = [f"{rank:>3}. {_format_hit(hit)}" for rank, hit in enumerate(hits, 1)]
    return "".join(f"{printable(line)}\n" for line in [query, caveat(query, hits), *lines] if line)


def _format_hit(hit: Hit) -> str:
    moment = hit.moment
    span = f" [{clock(moment.start)} - {clock(moment.end)}]" if moment.end else ""
    place = " at {:.5f}, {:.5f}".format(*moment.place) if moment.place else ""
    caption = f": {moment.caption}" if moment.caption else ""
    offline = "" if hit.footage.online else " (offline)"
    answers = "".join(f" [{question} {text}]" for question, (text, _) in moment.answers.items())
    notes = [] if hit.confident else ["not confident"]
    notes += [f"best at {clock(hit.time)}"] if moment.end else []
    notes += measurements(moment.row(""))
    details = f" ({', '.join(notes)})" if notes else ""
    return f"{hit.score:.3f}  {hit.footage.path}{offline}{span}{place}{caption}{answers}{details}"
