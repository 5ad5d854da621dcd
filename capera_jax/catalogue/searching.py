"""The `search` command: from queries to moments, and those to text."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from capera_jax.catalogue import opening
from capera_jax.catalogue.embedder import Embedder
from capera_jax.catalogue.ranking import Hit, Ranker
from capera_jax.errors import printable, refuse_if
from capera_jax.pages.rendering import clock
from capera_jax.text.formats import as_json


def search(
    folder: Path, queries: Sequence[str], top: int, weights: str | None
) -> Iterator[tuple[str, list[Hit]]]:
    refuse_if(not all(map(str.strip, queries)), "A query is empty. Say what to look for.")
    with opening.for_reading(folder) as catalogue:
        refuse_if(not catalogue.count_moments(), f"The catalogue in {folder} has no footage yet.")
        embedder = Embedder.of(catalogue, weights)
        for query in queries:
            embedder.check(query)
        ranker = Ranker(catalogue)
        for query in queries:
            yield query, ranker.best(query, embedder.text(query), top)


def as_jsonl(query: str, hits: Sequence[Hit]) -> str:
    rows = (
        {"query": query, "rank": rank, "score": round(hit.score, 5)}
        | hit.moment.row(hit.footage.path)
        | {"time": round(hit.time, 3), "online": hit.footage.online}
        for rank, hit in enumerate(hits, 1)
    )
    return "\n".join(map(as_json, rows))


def as_text(query: str, hits: Sequence[Hit]) -> str:
    lines = [f"{rank:>3}. {_line(hit)}" for rank, hit in enumerate(hits, 1)]
    return "\n".join(map(printable, [query, *lines]))


def _line(hit: Hit) -> str:
    moment = hit.moment
    span = f" [{clock(moment.start)} - {clock(moment.end)}]" if moment.end else ""
    place = " at {:.5f}, {:.5f}".format(*moment.place) if moment.place else ""
    caption = f": {moment.caption}" if moment.caption else ""
    offline = "" if hit.footage.online else " (offline)"
    answers = "".join(f" [{question} {answer}]" for question, answer in moment.answers.items())
    return f"{hit.score:.3f}  {hit.footage.path}{offline}{span}{place}{caption}{answers}"
