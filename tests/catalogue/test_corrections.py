"""What people write of a moment is found by its words, and outlasts any new analysis."""

from pathlib import Path

import pytest

from capera_jax import Catalogue
from capera_jax.catalogue import opening
from tests.support.catalogues import enter, moment
from tests.support.colour_search import colour_search

RED, BLUE = [(2, 1, 0)], [(0, 0, 1)]


@pytest.fixture
def catalogue(tmp_path):
    with colour_search():
        yield Catalogue(tmp_path)


def analysed(catalogue, *spans):
    """Cuts the one video into these events, as a new model would, and returns them."""
    with opening.for_writing(catalogue.folder) as store:
        events = [moment(*span, "A field.", BLUE) for span in spans]
        enter(store, Path("/a"), events, model=str(spans))
    return catalogue.search(flight="a", top=None)


def test_a_field_is_left_alone_unless_it_is_given_and_is_taken_back_by_an_empty_one(catalogue):
    def written(**fields):
        hit = catalogue.correct(1, **fields)
        return hit.caption, hit.logprob, hit.corrected, hit.note, hit.mark

    analysed(catalogue, (0, 10))
    assert written(note=" One.\r\nTwo. ") == ("A field.", -1, False, "One.\nTwo.", None)
    assert written(caption="Our\nbarn", mark="rejected")[:3] == ("Our barn", None, True)
    assert written(note="") == ("Our barn", None, True, None, "rejected")
    assert written(caption=" ", mark="") == ("A field.", -1, False, None, None)
    assert not catalogue.search("barn")[0].confident


def test_events_that_become_one_keep_all_that_was_written_of_each(catalogue):
    first, second = analysed(catalogue, (0, 4), (4, 10))
    catalogue.correct(second, caption="A barn.", note="Roof.", mark="confirmed")
    catalogue.correct(first, caption="A gate.", note="Hinge.", mark="rejected")
    [whole] = analysed(catalogue, (0, 10))
    assert (whole.caption, whole.note, whole.mark) == (
        "A gate. A barn.",
        "Hinge.\nRoof.",
        "confirmed",
    )
    assert catalogue.hit(first.id) == whole and catalogue.search("hinges")[0].confident
    assert catalogue.correct(whole, caption="A farm.").caption == "A farm."
    assert [hit.caption for hit in analysed(catalogue, (0, 4), (4, 10))] == ["A gate.", "A farm."]


@pytest.mark.parametrize(
    ("spans", "corrected"),
    [
        ([(0, 5), (5, 10)], [True, False]),
        ([(0, 1), (6, 10)], [False, True]),
        ([(0, 20), (1, 9)], [False, True]),
    ],
)
def test_a_correction_goes_to_exactly_one_of_the_new_events(catalogue, spans, corrected):
    catalogue.correct(analysed(catalogue, (0, 10))[0], caption="A barn.")
    hits = analysed(catalogue, *spans)
    assert [hit.corrected for hit in hits] == corrected
    assert catalogue.correct(hits[corrected.index(True)], caption="A shed.").caption == "A shed."


@pytest.mark.parametrize(
    ("note", "query", "is_first"),
    [
        ("Smoke at Miller's barn", "smoke", True),
        ("Smoke at Miller's barn", "the barns of Miller", True),
        ("Café on the dyke", "cafe", True),
        ("Gate No. 5 is open", "gate 5", True),
        ("Fog, no smoke", "no smoke", True),
        ("No damage, but smoke", "smoke", True),
        ("No wind today and heavy smoke", "smoke", True),
        ("Do not forget to tell the farmer about this smoke", "smoke", True),
        ("Smoke: no flames yet", "smoke", True),
        ("Fog, no smoke", "smoke", False),
        ("No sign of any smoke", "smoke", False),
        ("Checked for smoke: none", "smoke", False),
        ("Smoke? No.", "smoke", False),
        ("This isn't smoke.", "smoke", False),
    ],
)
def test_a_persons_words_rank_above_the_picture_unless_they_deny(catalogue, note, query, is_first):
    with opening.for_writing(catalogue.folder) as store:
        enter(store, Path("/noted"), [moment(0, 1, "A lake.", BLUE)])
        for number in range(120):  # They are more than a shortlist holds.
            enter(store, Path(f"/{number}"), [moment(0, 1, "A field.", RED)])
    catalogue.correct(1, note=note)
    [best] = catalogue.search(query, top=1)
    assert (best.id == 1, best.confident) == (is_first, True)


def test_moments_that_look_alike_are_each_found_by_what_was_written(catalogue):
    for hit in analysed(catalogue, (0, 1), (1, 2), (2, 3))[1:]:
        catalogue.correct(hit, note="A crack.")
    assert [(hit.start, hit.confident) for hit in catalogue.search("cracks")] == [
        (1, True),
        (2, True),
    ]
    assert [hit.start for hit in catalogue.search(mark="unmarked", top=2)] == [0, 1]
