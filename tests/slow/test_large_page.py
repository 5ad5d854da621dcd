"""The page of a catalogue that is too large for one file. The limit is lowered to make one."""

import re
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

from capera_jax.catalogue.records import Correction
from capera_jax.pages.rendering import data_uri, encoded
from tests.support.cards import everything_in, film, northward
from tests.support.catalogues import AWKWARD, enter, filling, moment
from tests.support.chromium import needs_chromium
from tests.support.static_pages import shown, visiting

pytestmark = needs_chromium
FLIGHTS = [[f"Flight {flight} scene {n}." for n in range(40)] for flight in range(6)]
PHOTOS = [f"Photo {n}." for n in range(120)]
PLAYED = ["A red field.", f"A blue lake. {AWKWARD[1]}"]
CAPTIONS = [*(caption for flight in FLIGHTS for caption in flight), *PLAYED, *PHOTOS]
PICTURES = {
    caption: encoded(Image.new("RGB", (8, 8), (n % 256, n // 256, 0)), "webp", lossless=True)
    for n, caption in enumerate(CAPTIONS)
}


@pytest.fixture(scope="module", autouse=True)
def low_limit():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("capera_jax.catalogue.page.MAX_IN_ONE_FILE", 300)
        yield


def events(captions, seconds):
    places = northward(len(captions), 52.158, 4.493)
    return [
        moment(seconds * n, seconds * (n + 1), text, place=places[n], thumbnail=PICTURES[text])
        for n, text in enumerate(captions)
    ]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    home = tmp_path_factory.mktemp("large")
    video = film(home / "card/z.webm", "red", "blue", seconds=20, format="webm", codec="libvpx")
    with filling(home / "out") as catalogue, catalogue.transaction():
        for number, captions in enumerate(FLIGHTS):
            enter(catalogue, home / f"card/{number}.mp4", events(captions, 1))
        enter(catalogue, video, events(PLAYED, 20))
        for number, caption in enumerate(PHOTOS):
            enter(catalogue, home / f"card/{number:03}.jpg", events([caption], 0))
    return home / "out"


@pytest.fixture
def out(made, tmp_path):
    """A copy that a test may change. It lies beside the original, so its links are the same."""
    return shutil.copytree(made, made.with_name(tmp_path.name))


@pytest.fixture
def page(browser, made):
    with visiting(browser, (made / "index.html").as_uri(), offline=True) as page:
        yield page


def test_the_pages_hold_every_moment_once_with_its_own_thumbnail(page, made):
    assert "data:image/webp" not in (made / "index.html").read_text("utf-8")
    captions, pictures = [], []
    while True:
        captions += (on_this_page := shown(page))
        pictures += page.locator("li img").evaluate_all("images => images.map(i => i.src)")
        assert len(on_this_page) <= 150
        if page.is_disabled("#next"):
            break
        page.click("#next")
    assert captions == CAPTIONS
    assert pictures == [data_uri(PICTURES[caption], "webp") for caption in CAPTIONS]
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth === 8)")


def test_the_filter_covers_all_pages_and_a_result_plays(page):
    page.fill("#filter", "scenes 39")
    assert shown(page) == [flight[39] for flight in FLIGHTS]
    expect(page.locator("nav")).to_be_hidden()
    page.fill("#filter", "lakes")
    assert shown(page) == PLAYED[1:] and page.title() == "card"
    page.get_by_text("A blue lake.").click()
    page.wait_for_function("() => document.querySelector('video').played.length")
    assert page.evaluate("document.querySelector('video').played.start(0)") == 20


def test_a_later_page_survives_a_reload_and_is_named_in_print(page):
    page.fill("#filter", "scene")
    page.fill("#page", "2")
    page.keyboard.press("Enter")
    page.reload()
    assert shown(page) == [caption for flight in FLIGHTS[3:] for caption in flight]
    page.emulate_media(media="print")
    assert "240 of 362 moments. This is page 2 of 2" in page.inner_text("main")


def test_the_list_of_flights_leads_to_one_on_another_page_and_back(page):
    page.click("summary")
    page.get_by_role("link", name="5.mp4").click()
    expect(page.get_by_role("heading", name="5.mp4")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#page")).to_have_value("1")
    assert shown(page)[0] == CAPTIONS[0]


def test_a_page_without_its_folder_says_so(browser, out):
    shutil.rmtree(out / "page")
    with visiting(browser, (out / "index.html").as_uri()) as page:
        expect(page.get_by_role("alert")).to_contain_text("keep the folder page beside it")


def test_a_new_flight_or_a_note_replaces_few_side_files(out, made):
    before = everything_in(out / "page").keys()
    with filling(out) as catalogue:
        copy = enter(catalogue, made.parent / "card/0a.mp4", events(PLAYED, 1))
    added = everything_in(out / "page").keys()
    assert len(before - added) <= 2 < len(before)  # One is the list of flights.
    with filling(out) as catalogue:
        catalogue.correct(copy.digest, Correction(0, 1, note="Seen."))
    assert len(added ^ everything_in(out / "page").keys()) == 2


def test_side_files_hold_no_place_when_places_are_left_out(out):
    def private():
        texts = [(out / "index.html").read_bytes(), *everything_in(out / "page").values()]
        return set(re.findall(rb"52\.15|Leiden|<svg", b"".join(texts)))

    assert len(private()) == 3
    with filling(out) as catalogue:
        catalogue.remember("places", False)
    assert not private() and everything_in(out / "page")


def test_a_catalogue_that_has_shrunk_is_one_file_again(out):
    with filling(out) as catalogue:
        catalogue.forget([c for c in catalogue.copies() if c.path.suffix == ".jpg"], [])
    assert not (out / "page").exists()
    assert (out / "index.html").read_text("utf-8").count("data:image/webp") == 242
