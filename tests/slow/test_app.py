"""The app's search, map and player, in Chromium, with stand-in models that know colours."""

import re
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import flask
import pytest
from playwright.sync_api import expect

from capera_jax import Catalogue, InputError
from capera_jax.media.tracks import Place
from tests.support.app import app_page, serving
from tests.support.cards import RGB, photograph
from tests.support.catalogues import AWKWARD, THUMBNAIL
from tests.support.chromium import needs_chromium
from tests.support.colour_search import NOORDWIJK, colour_search, fly, indexed, write_flights

pytestmark = needs_chromium
SHOWN_COLOUR = """(video) => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d");
  pen.drawImage(video, 0, 0, 1, 1);
  return [...pen.getImageData(0, 0, 1, 1).data.slice(0, 3)];
}"""


@pytest.fixture
def card(tmp_path):
    return write_flights(tmp_path / "card")


@pytest.fixture
def catalogue(card, tmp_path):
    with indexed(card, tmp_path / "flights") as catalogue:
        yield catalogue


def captions(page):
    return page.locator("#results .caption")


def test_filters_live_in_the_address_so_back_and_bookmarks_work(browser, catalogue):
    with app_page(browser, catalogue) as page:
        expect(captions(page)).to_have_count(5)
        page.get_by_role("searchbox").press_sequentially("water")
        expect(page).to_have_url(re.compile(r"\?q=water$"))
        page.get_by_role("button", name="Filters").click()
        page.get_by_label("From").fill("2025-06-08")
        expect(captions(page)).to_have_count(1)
        expect(page.locator("#left-out")).to_have_text(
            "The filter leaves out 1 moment with no date."
        )
        page.reload()
        expect(page.locator("#results li")).to_contain_text(["DJI_0002.MP4"])
        expect(page.get_by_role("button", name="From 2025-06-08")).to_be_visible()
        page.go_back()
        expect(captions(page)).to_have_count(5)
        expect(page.get_by_role("searchbox")).to_have_value("water")
        page.go_back()  # All that typing was one step.
        expect(page.get_by_role("searchbox")).to_have_value("")
        page.get_by_role("searchbox").fill("giraffes")
        expect(page.locator("#caveat")).to_contain_text('No confident match for "giraffes"')
        page.goto(f"{page.url}&after=Tuesday")
        expect(page.locator("#problem")).to_contain_text("takes an ISO date")


def test_an_area_drawn_on_the_map_narrows_the_search(browser, catalogue):
    with app_page(browser, catalogue, "?q=water") as page:
        expect(page.locator("#map .mark")).to_have_count(2)
        expect(page.locator("#map .town", has_text="Amsterdam")).to_have_count(1)
        mark = page.locator("#map .mark", has_text="+2").bounding_box()
        x, y = mark["x"] + 14, mark["y"] + 14
        page.get_by_role("button", name="Draw an area").click()
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + 60, y, steps=3)
        page.mouse.up()
        expect(captions(page)).to_have_count(3)
        north, east, metres = map(float, parse_qs(urlsplit(page.url).query)["near"][0].split(","))
        assert Place(north, east).distance(Place(*NOORDWIJK)) < 1000 < metres < 50_000
        page.locator("#map .mark").click()
        page.get_by_role("button", name="A red field.").click()
        expect(page.locator("#caption")).to_have_text("A red field.")


def test_tiles_are_fetched_only_once_they_are_asked_for(browser, catalogue):
    with app_page(browser, catalogue, "?tiles=1") as page:
        asked = []
        page.route("https://*/**", lambda route: (asked.append(1), route.fulfill(body=THUMBNAIL)))
        page.reload()
        expect(page.locator("#map .town").first).to_be_attached()
        assert not asked
        with page.expect_response("https://tile.openstreetmap.org/**"):
            page.get_by_label("Online map").check()
        expect(page.locator("#map-hint")).to_contain_text("learns which places")
        page.reload()
        expect(page.get_by_label("Online map")).not_to_be_checked()


def test_a_picture_and_more_like_this_find_their_like(browser, catalogue, tmp_path):
    with app_page(browser, catalogue) as page:
        page.locator("#picture").set_input_files(photograph(tmp_path / "example.jpg", "red"))
        expect(captions(page).first).to_have_text("A red field.")
        page.go_back()
        page.locator("#results li", has_text="DJI_0002.MP4").get_by_role("link").click()
        page.get_by_role("button", name="More like this").click()
        expect(captions(page)).to_have_count(4)
        expect(page.locator("#results li").first).to_contain_text("A blue field.DJI_0001.MP4")


def test_hevc_plays_from_the_matching_frame_to_its_end_as_a_small_copy(browser, tmp_path):
    hevc = {"codec": "libx265", "options": {"x265-params": "log-level=none"}}
    video = fly(tmp_path / "card/a.MP4", "green", "blue", "red", "blue", seconds=3, **hevc)
    with colour_search():
        catalogue = Catalogue(tmp_path / "flights")
        catalogue.index(video)
        with app_page(browser, catalogue, "?q=smoke") as page:
            page.locator("#results a").first.click()
            player = page.locator("video")
            expect(page.get_by_label("Small copy")).to_be_checked()
            page.wait_for_function("() => document.querySelector('video').readyState >= 3")
            assert player.evaluate("(video) => video.currentTime") == 7.5
            assert player.evaluate(SHOWN_COLOUR) == pytest.approx(RGB["red"], abs=25)
            page.keyboard.press("Space")
            expect(player).to_have_js_property("ended", True)
            assert player.evaluate("(video) => video.duration") == pytest.approx(12, abs=0.05)
            page.get_by_role("button", name="A green field.").click()
            expect(player).to_have_js_property("seeking", False)
            assert player.evaluate(SHOWN_COLOUR) == pytest.approx(RGB["green"], abs=25)


def test_offline_footage_shows_its_thumbnails_and_where_it_was(browser, catalogue, card, tmp_path):
    card.rename(tmp_path / "drawer")
    with app_page(browser, catalogue, "?q=smoke") as page:
        page.locator("#results li", has_text="offline").first.get_by_role("link").click()
        expect(page.locator("#screen-message")).to_contain_text(f"last seen at {card}/DJI_0001.MP4")
        expect(page.locator("#screen img")).to_have_attribute("src", "/thumbnails/2")
        page.get_by_role("button", name="A blue field.").click()
        expect(page.locator("#screen img")).to_have_attribute("src", "/thumbnails/3")
        expect(page.locator("#position")).to_contain_text("52.24100")


def test_flights_are_summed_up_and_a_new_one_shows_by_itself(browser, catalogue, card):
    with app_page(browser, catalogue, "?view=flights") as page:
        expect(captions(page)).to_have_text(["card/DJI_0002.MP4", "card/DJI_0001.MP4"])
        summary = "8 Jun 2025, 09:30 · 0:04 long · 33 m flown · up to 5 m high"
        expect(page.locator("#results li").first).to_contain_text(summary)
        expect(page.locator("#results li").first).to_contain_text("A blue field.")
        fly(card / "DJI_0004.MP4", "red", day="2025-07-01")
        Catalogue(catalogue.folder).index(card)
        expect(captions(page).first).to_have_text("card/DJI_0004.MP4")


def test_a_selection_is_marked_at_once_and_typing_is_not_lost_on_closing(browser, catalogue):
    with app_page(browser, catalogue, "?q=water") as page:
        for rank in (1, 2):
            page.get_by_label(f"Select hit {rank}").check()
        page.get_by_role("button", name="Confirm").click()
        expect(page.locator("#results .confirmed")).to_have_count(2)
        page.locator("#results li", has_text="DJI_0003.JPG").get_by_role("link").click()
        expect(page.locator("#screen img")).to_have_js_property("naturalWidth", 60)
        page.get_by_label("Note").fill("Ask the owner.")
        page.keyboard.press("Escape")
        expect(page.locator("#results .note")).to_have_text("Ask the owner.")
    assert [hit.caption for hit in catalogue.search(mark="confirmed")] == ["A blue field."] * 2


def test_each_event_gets_what_was_typed_while_it_showed(browser, catalogue):
    with app_page(browser, catalogue, "?open=2") as page:
        page.get_by_role("combobox", name="Mark").select_option("confirmed")
        page.get_by_role("button", name="A green field.").click()
        expect(page.locator("#timeline .confirmed")).to_have_count(1)
        page.get_by_label("Caption").fill("Only leaves.")
        catalogue.correct(1, note="From a script.")
        expect(page.get_by_label("Note")).to_have_value("From a script.")
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#saved")).to_have_text("Saved.")
    written = [(hit.caption, hit.note, hit.mark) for hit in map(catalogue.hit, (1, 2))]
    assert written == [
        ("Only leaves.", "From a script.", None),
        ("A red field.", None, "confirmed"),
    ]


def test_a_correction_that_cannot_be_saved_is_kept_and_blocks_nothing(browser, catalogue):
    with app_page(browser, catalogue, "?open=2") as page:
        page.get_by_label("Note").fill("Call them.")
        with mock.patch.object(Catalogue, "correct", side_effect=InputError("The disk is full.")):
            page.get_by_role("button", name="More like this").click()
            expect(page.get_by_role("alert")).to_contain_text('"Call them." was not saved')
        page.locator("#results li", has_text="DJI_0002.MP4").get_by_role("link").click()
        expect(page.locator("#playing")).to_have_text("card/DJI_0002.MP4")
        with page.expect_response("**/api/moments/2"):
            page.get_by_role("button", name="Try again").click()
        page.goto(page.url.partition("?")[0] + "?open=999")
        expect(page.get_by_role("alert")).to_contain_text("no moment 999")
    assert [catalogue.hit(id).note for id in (2, 4)] == ["Call them.", None]


def test_a_pruned_moment_leaves_the_selection(browser, catalogue, card):
    with app_page(browser, catalogue) as page:
        for rank in (1, 2):
            page.get_by_label(f"Select hit {rank}").check()
        (card / "DJI_0002.MP4").unlink()
        catalogue.index(card, prune=True)
        expect(page.locator("#selected")).to_have_text("1 selected")
        expect(page.get_by_role("alert")).to_contain_text("does not have 1 moment")


def test_a_hit_across_180_degrees_is_marked_in_view(browser, catalogue, card):
    catalogue.index(fly(card / "fiji.MP4", "red", place=(-16.8, -179.999)))
    with app_page(browser, catalogue, "?near=-16.8,179.999,5000") as page:
        expect(page.locator("#map .mark")).to_be_in_viewport()


def test_captions_notes_and_names_stay_text(browser, catalogue, card):
    name, text = "<img src=x onerror=alert(1)>.MP4", " ".join(AWKWARD)
    catalogue.index(fly(card / name, "red", day="2025-07-01"))
    [hit] = catalogue.search(flight=name)
    catalogue.correct(hit, caption=text, note=text)
    with app_page(browser, catalogue, f"?flight={hit.flight}&q=<img src=x>giraffe") as page:
        expect(page.locator("#chips")).to_contain_text(name)
        expect(page.locator("#caveat")).to_contain_text("<img src=x>")
        expect(page.locator("#results .caption, #results .note")).to_have_text([text, text])
        page.locator("#map .mark").click()
        page.locator(".choices button", has_text=text).click()
        expect(page.locator("#playing")).to_have_text(name)
        expect(page.locator("#events")).to_contain_text(text)
        expect(page.locator("img[src=x]")).to_have_count(0)


ATTEMPTS = """async (app) => {
  const loads = (tag, path) => new Promise((done) => {
    const source = { src: app + path, onerror: () => done(false) };
    const loaded = { onload: () => done(true), onloadedmetadata: () => done(true) };
    document.body.append(Object.assign(document.createElement(tag), source, loaded));
  });
  const body = JSON.stringify({ flight: "FLIGHT", caption: "Changed." });
  const headers = { "Content-Type": "application/json" };
  await fetch(`${app}api/moments/1`, { method: "POST", mode: "no-cors", body }).catch(() => {});
  await fetch(`${app}api/moments/1`, { method: "POST", headers, body }).catch(() => {});
  const reads = await fetch(`${app}api/moments`).then(() => true, () => false);
  return [reads, await loads("img", "thumbnails/1"), await loads("video", "footage/FLIGHT")];
}"""


def test_another_site_in_the_same_browser_can_neither_read_nor_change_it(browser, catalogue):
    other, attempts = flask.Flask("other"), ATTEMPTS.replace("FLIGHT", catalogue.hit(1).flight)
    other.get("/")(lambda: "<p>Another site.</p>")
    with app_page(browser, catalogue) as page, serving(other) as address:
        app = page.url
        tab = page.context.new_page()
        tab.goto(address)
        assert tab.evaluate(attempts, app) == [False] * 3 and not catalogue.hit(1).corrected
        # The same script does all of that from the app's own page.
        assert page.evaluate(attempts, app) == [True] * 3 and catalogue.hit(1).corrected
