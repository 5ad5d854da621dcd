"""Tests the ranking of moments, on vectors whose best match is known."""

from pathlib import Path

import numpy as np
import pytest

from capera_jax.catalogue import opening, ranking, vectors
from capera_jax.catalogue.filters import Filter, Range
from capera_jax.catalogue.records import CloseUp, EventResult, Geotags, Method
from capera_jax.media.motion.records import Motion, Mover
from capera_jax.media.tracks import Fix, Place
from tests.support.catalogues import enter, moment, ranker_of

MOVER = Mover(1.25, (0.1, 0.1, 0.2, 0.2), "left")
X, Y, Z = np.eye(3, dtype=np.float32)


@pytest.fixture
def catalogue(tmp_path):
    with opening.for_writing(tmp_path) as opened:
        yield opened


def best(catalogue, query="", vector=X, top=10):
    return [
        (hit.footage.path.name, hit.moment.start)
        for hit in ranker_of(catalogue).best(query, vector, top)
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
    assert ranker_of(catalogue).best("", X, 1)[0].time == 4.5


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
    ranker = ranker_of(catalogue)
    catalogue.forget(copies[2:], [])
    enter(catalogue, Path("/d"), [moment(0, 1, "d")])
    assert [hit.footage.path.name for hit in ranker.best("d", X, 10)] == ["a", "b"]


def test_a_close_up_finds_a_small_subject_that_no_shortlist_of_whole_frames_holds(catalogue):
    faint = [moment(40 * n, 40 * n + 1, frames=[0.3 * X + Z]) for n in range(150)]
    enter(catalogue, Path("/faint"), faint)
    enter(catalogue, Path("/small"), [moment(0, 9, frames=[Y] * 3, close_ups=[CloseUp(1.25, X)])])
    [hit] = ranker_of(catalogue).best("", X, 1)
    assert (hit.footage.path.name, hit.time) == ("small", 1.25)
    [whole] = ranker_of(catalogue).best("", Y, 1)
    assert whole.score == pytest.approx(1, abs=1e-3)  # The close-up is not pooled.


def test_a_close_up_that_matches_only_faintly_does_not_count(catalogue):
    enter(catalogue, Path("/a"), [moment(0, 9, frames=[Y], close_ups=[CloseUp(1.25, 0.3 * X + Z)])])
    [hit] = ranker_of(catalogue).best("", X, 1)
    assert (hit.time, hit.confident) == (4.5, False)


def test_a_hit_needs_more_to_be_confident_where_more_could_match_by_chance(catalogue):
    def confident(query):
        return [hit.confident for hit in ranker_of(catalogue).best("", query, 2)]

    enter(catalogue, Path("/a"), [moment(0, 6, frames=[-Z, X + np.sqrt(3) * Y])])
    assert [confident(query) for query in (Y, X, Z)] == [[True], [True], [False]]
    enter(catalogue, Path("/b"), [moment(40 * n, 40 * n + 1, frames=[-X]) for n in range(50)])
    assert [confident(query) for query in (Y, X)] == [[True, False], [False, False]]


def test_close_ups_do_not_hide_that_two_moments_are_one_shot(catalogue):
    crops = {0: [CloseUp(0.5, Y)] * 2, 1: [CloseUp(1.5, Z)] * 2}
    enter(catalogue, Path("/a"), [moment(n, n + 1, close_ups=own) for n, own in crops.items()])
    assert len(best(catalogue)) == 1


@pytest.mark.parametrize(
    ("wanted", "starts", "lacking"),
    [
        (Filter(camera="left"), [0], 2),
        (Filter(moving=True), [10], 1),
        (Filter(moving=False), [0, 20], 1),
        (Filter(height=Range(low=50)), [10, 20], 1),
        (Filter(height=Range(20, 50), speed=Range(high=3)), [0], 2),
        (Filter(camera="up", height=Range(high=10)), [], 1),
    ],
)
def test_a_filter_comes_before_the_shortlist(catalogue, monkeypatch, wanted, starts, lacking):
    monkeypatch.setattr(ranking, "SHORTLIST", 0)
    motions = [Motion("left"), Motion("still", (MOVER,)), Motion(), None]
    looks = [Y, Z, -Y, X]
    made = [moment(10 * n, 10 * n + 1, "", [looks[n]], motion=motions[n]) for n in range(4)]
    copy = enter(catalogue, Path("/a"), made)
    logged = [(20, 3), (50, None), (80, 1)]
    fixes = [Fix(10 * n, Place(52, 4), *readings) for n, readings in enumerate(logged)]
    catalogue.add_geotags(copy.digest, Geotags("", fixes))
    among, unknown = catalogue.search_index.passing(wanted)
    hits = ranker_of(catalogue).best("", X, max(len(starts), 1), among)
    assert (sorted(hit.moment.start for hit in hits), unknown) == (starts, lacking)


@pytest.mark.parametrize("answer", ["No.", "Unsure.", "No, there is no smoke."])
def test_an_answer_that_denies_or_doubts_matches_no_word(catalogue, answer):
    copy = enter(catalogue, Path("/a"), [moment(0, 1, "A field."), moment(1, 2, "A field.")])
    answers = [EventResult(0, 1, answer, -1, 0.25), EventResult(1, 2, "Thick smoke.", -1)]
    catalogue.add_analysis(copy.digest, 2, Method("answers", "toy", "Smoke?"), answers, {})
    words = catalogue.search_index.full_text_matches
    assert [words(word, 9).tolist() for word in ("no", "unsure", "smoke")] == [[], [], [2]]
    assert catalogue.moments(copy.digest)[0].row("a")["probability: Smoke?"] == 0.25


def test_answers_stay_in_view_with_their_spans_when_the_events_change(catalogue):
    copy = enter(catalogue, Path("/a"), [moment(0, 12), moment(12, 18)])
    asked = [EventResult(0, 12, "No.", -1, 0.1), EventResult(12, 18, "Yes.", -1, 0.9)]
    catalogue.add_analysis(copy.digest, 18, Method("answers", "toy", "Smoke?"), asked, {})
    enter(catalogue, Path("/a"), [moment(0, 10), moment(10, 18)], model="newer")
    assert [one.answers["Smoke?"] for one in catalogue.moments(copy.digest)] == [
        ("No. [0:00 - 0:12]", 0.1),
        ("No. [0:00 - 0:12] Yes. [0:12 - 0:18]", None),
    ]
    again = [EventResult(0, 10, "No.", -1, 0.2), EventResult(10, 18, "Yes.", -1, 0.8)]
    catalogue.add_analysis(copy.digest, 18, Method("answers", "toy", "Smoke?"), again, {})
    answers = [one.answers["Smoke?"] for one in catalogue.moments(copy.digest)]
    assert answers == [("No.", 0.2), ("Yes.", 0.8)]


@pytest.mark.parametrize(
    ("question", "ids"), [("Is there smoke?", [1]), ("Is there no smoke?", [])]
)
def test_a_yes_matches_the_thing_that_it_affirms(catalogue, question, ids):
    copy, yes = enter(catalogue, Path("/a"), [moment(0, 1)]), EventResult(0, 1, "Yes.", -1, 0.9)
    catalogue.add_analysis(copy.digest, 1, Method("answers", "toy", question), [yes], {})
    assert catalogue.search_index.full_text_matches("smoke", 9).tolist() == ids
