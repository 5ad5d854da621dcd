"""Tests the ranking of moments, on vectors whose best match is known."""

from pathlib import Path

import numpy as np
import pytest

from capera_jax.catalogue import opening, vectors
from capera_jax.catalogue.search import Ranker
from tests.support.catalogues import enter, moment

X, Y, Z = np.eye(3, dtype=np.float32)


@pytest.fixture
def catalogue(tmp_path):
    with opening.for_writing(tmp_path) as opened:
        yield opened


def best(catalogue, query="", vector=X, top=10):
    return [
        (hit.footage.path.name, hit.moment.start)
        for hit in Ranker(catalogue).best(query, vector, top)
    ]


def test_the_order_is_that_of_the_cosines(catalogue):
    embeddings = np.random.default_rng(0).normal(size=(300, 3))
    for number, vector in enumerate(embeddings):
        enter(catalogue, Path(f"/{number}"), [moment(0, 1, frames=[vector])])
    order = np.argsort(-embeddings[:, 1] / np.linalg.norm(embeddings, axis=1))
    assert best(catalogue, vector=Y, top=5) == [(str(number), 0) for number in order[:5]]


def test_what_shows_briefly_in_a_long_event_beats_a_faint_likeness(catalogue):
    enter(catalogue, Path("/brief"), [moment(0, 30, frames=[Y, X, *[Y] * 8])])
    enter(catalogue, Path("/faint"), [moment(0, 30, frames=[0.2 * X + Y] * 10)])
    assert best(catalogue) == [("brief", 0), ("faint", 0)]
    assert Ranker(catalogue).best("", X, 1)[0].time == 4.5


def test_a_pooled_embedding_is_half_the_moment_and_half_what_is_near():
    moments = [moment(0, 2, frames=[X]), moment(2, 4, frames=[Y]), moment(98, 100, frames=[Z])]
    first, _, far = vectors.pool([made.pictures for made in moments])
    np.testing.assert_allclose(first, [np.cos(np.pi / 8), np.sin(np.pi / 8), 0], atol=1e-6)
    np.testing.assert_allclose(far, Z)


def test_a_captions_words_decide_between_like_pictures_but_not_unlike_ones(catalogue):
    captions = [
        "A field.",
        "Two burning cars.",
        "A burning field.",
        "A road.",
        "A lake.",
        "A car burns.",
    ]
    for caption, look in zip(captions, [X + Y] * 5 + [Y], strict=True):
        enter(catalogue, Path(f"/{caption}"), [moment(0, 1, caption, [look])])
    names = [name for name, _ in best(catalogue, "a CAR burns")]
    assert (names[:2], names[-1]) == (["Two burning cars.", "A burning field."], "A car burns.")


@pytest.mark.parametrize("query", ['"', "NOT OR", "a* (b", "caption:x", "_", "道路", "\udcff'; --"])
def test_a_query_is_only_words(catalogue, query):
    for name, look in (("a", X), ("b", Y)):
        enter(catalogue, Path(f"/{name}"), [moment(0, 1, "A field.", [look])])
    assert best(catalogue, query) == [("a", 0), ("b", 0)]


def test_near_duplicates_from_one_shot_count_once_however_many(catalogue):
    hovering = [moment(20 * n, 20 * n + 1, frames=[X + 0.1 * (n != 7) * Y]) for n in range(400)]
    enter(catalogue, Path("/hover"), [*hovering, moment(8000, 8001, frames=[X + 2 * Z])])
    enter(catalogue, Path("/other"), [moment(0, 1, frames=[X + 0.3 * Y])])
    assert best(catalogue) == [("hover", 140), ("other", 0), ("hover", 8000)]


def test_a_search_passes_over_what_a_run_changes_meanwhile(catalogue):
    copies = [enter(catalogue, Path(f"/{name}"), [moment(0, 1, name)]) for name in "abc"]
    ranker = Ranker(catalogue)
    catalogue.forget(copies[2:], [])
    enter(catalogue, Path("/d"), [moment(0, 1, "d")])
    assert [hit.footage.path.name for hit in ranker.best("d", X, 10)] == ["a", "b"]
