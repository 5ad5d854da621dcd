"""Which moments the filter of a catalogue's page finds for what is typed."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.catalogues import enter, filling, moment
from tests.support.chromium import launched, needs_chromium
from tests.support.static_pages import shown, visiting

pytestmark = needs_chromium
FLIGHTS = {
    ("DJI_0042.MP4", "2025-06-01T09:30:00"): [
        "A truck, parked.",
        "Two trucks and a bus.",
        "Smoke rises where a hut burns.",
        "Burning fields.",
        "A car on the beach.",
        "A cargo ship carrying boxes.",
        "A person caring for a pony.",
        "People running past ponies.",
    ],
    ("NorthField/GX010077.MP4", "2024-03-12T01:06:00"): [
        "一辆红色SUV在道路上",
        "ถนนในเมือง",
        "Грузовики у ворот",
        "A top-down view of Tromsø.",
    ],
}
FIRST, SECOND = FLIGHTS.values()
FOUND = {
    "truck": FIRST[:2],
    "trucks": FIRST[:2],
    "truck's ": FIRST[:2],
    "buses parking": [],
    "buses, trucks": [FIRST[1]],
    "parking": [FIRST[0]],
    "smoke,": [FIRST[2]],
    '"smoky" rising': [FIRST[2]],
    "burning": FIRST[2:4],
    "burnt": FIRST[2:4],
    "car": [FIRST[4]],
    "cars": [FIRST[4]],
    "ship car": [],
    "carg": [FIRST[5]],
    "carg ": [],
    "carries box": [FIRST[5]],
    "cares": [FIRST[6]],
    "people pony": FIRST[6:],
    "ran": [FIRST[7]],
    "thing": [],
    "each": [],
    "dji_0042.mp4": FIRST,
    "DJI_00": FIRST,
    "0077": SECOND,
    "northfield": SECOND,
    "north ": SECOND,
    "1 Jun": FIRST,
    "june 2025": FIRST,
    "2 March": [],
    "12 March": SECOND,
    "2024-03": SECOND,
    "道路": [SECOND[0]],
    "红色suv": [SECOND[0]],
    "suv": [SECOND[0]],
    "เมือง": [SECOND[1]],
    "грузовик ": [SECOND[2]],
    "top down tromsø": [SECOND[3]],
    "down-top": [],
    "(.*": FIRST + SECOND,
}


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filter")
    with filling(folder) as catalogue:
        for (name, filmed), captions in FLIGHTS.items():
            events = [moment(n, n + 1, caption) for n, caption in enumerate(captions)]
            enter(catalogue, Path("/card", name), events, filmed=filmed)
    with launched() as browser, visiting(browser, (folder / "index.html").as_uri()) as page:
        yield page


def test_it_matches_whole_words_in_any_form_and_names_dates_and_other_scripts(page):
    found = {}
    for typed in FOUND:
        page.fill("#filter", typed)
        found[typed] = shown(page)
    assert found == FOUND


def test_a_half_typed_word_is_said_to_be_one_until_enter_ends_it(page):
    notice = page.get_by_text("These have words that begin with it")
    page.fill("#filter", "car")
    expect(notice).to_be_hidden()
    page.keyboard.type("g")
    expect(notice).to_be_visible()
    page.keyboard.press("Enter")
    expect(notice).to_be_hidden()
    assert shown(page) == []
