"""Measures recall on MSR-VTT: `python -m benchmarks.retrieval SPLIT FOLDER [FLAGS OF INDEX]`.

FOLDER keeps the catalogue. The test queries are each clip's 1k-A sentence, and the val queries
are every second caption. A clip takes the rank of its best moment. On val, each setting of the
ranking is also varied.
"""

import argparse
import json
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.command import capera
from benchmarks.data import DATA
from capera_jax.catalogue import opening, ranking
from capera_jax.catalogue.embedder_choice import embedder_of
from capera_jax.inference.presence import Presence

CLIPS = DATA / "msrvtt"
TOP = 100  # So many moments are enough to hold ten different clips.
VARIED = {"WORD_WEIGHT": (0, 0.01, 0.02, 0.03, 0.05), "POOLED_WEIGHT": (0, 1, 2, 4, 100)}


def read_queries(split: str) -> list[tuple[str, str]]:
    """Returns the queries, each as a clip's file and a sentence about that clip."""
    if split == "test":
        lines = (CLIPS / "queries.tsv").read_text().splitlines()
        return [tuple(line.split("\t")) for line in lines]
    rows = map(json.loads, (CLIPS / "metadata.jsonl").read_text().splitlines())
    return [(r["file_name"], c) for r in rows if r["split"] == split for c in r["captions"][::2]]


def recall(
    ranker: ranking.Ranker, queries: list[tuple[str, str]], vectors: list
) -> dict[str, float]:
    """Returns the percentage of queries whose clip is among the first 1, 5 and 10."""
    ranks = []
    for (file, query), vector in zip(queries, vectors, strict=True):
        hits = ranker.best(query, vector, TOP)
        clips = list(dict.fromkeys(copy.path.name for hit in hits for copy in hit.footage.copies))
        name = Path(file).name
        ranks.append(clips.index(name) + 1 if name in clips else np.inf)
    return {f"R@{k}": round(100 * float(np.mean(np.array(ranks) <= k)), 1) for k in (1, 5, 10)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=("val", "test"))
    parser.add_argument("folder", type=Path)
    given, flags = parser.parse_known_args()
    print(json.dumps(capera("index", CLIPS / given.split, f"--output={given.folder}", *flags)))
    queries = read_queries(given.split)
    with opening.for_reading(given.folder) as catalogue:
        embedder = embedder_of(catalogue, None)
        ranker = ranking.Ranker(catalogue, Presence.of(embedder))
        vectors = [embedder.text(query) for _, query in queries]
        counts = {"queries": len(queries), "moments": catalogue.count_moments()}
        print(json.dumps(counts | recall(ranker, queries, vectors)), flush=True)
        for name, values in VARIED.items() if given.split == "val" else ():
            for value in values:
                with mock.patch.object(ranking, name, value):
                    print(json.dumps({name: value} | recall(ranker, queries, vectors)), flush=True)


if __name__ == "__main__":
    main()
