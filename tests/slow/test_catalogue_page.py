"""A catalogue's index.html in Chromium, opened from the disk."""

import itertools
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from capera_jax.catalogue.records import Correction
from capera_jax.media.motion.records import Motion, Mover
from capera_jax.pages.rendering import encoded
from tests.support.cards import film, northward, photograph
from tests.support.catalogues import AWKWARD, enter, filling, moment
from tests.support.chromium import needs_chromium
from tests.support.static_pages import shown, visiting

pytestmark = needs_chromium
NAME = "a #1 100%? <b>é.webm"
CAPTIONS = ["A red field.", "A blue lake by a café.", *AWKWARD, "long" * 40, "", ""]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """The page, after it has moved together with its footage."""
    home, track = tmp_path_factory.mktemp("page") / "made", northward(8)
    video = film(home / "card" / NAME, "red", "blue", seconds=20, format="webm", codec="libvpx")
    (home / "card/junk.mp4").write_text("not a video")
    gone = film(home / "card/gone.mp4", "red")
    with filling(home / "out") as catalogue:
        shots = [moment(20 * n, 20 * n + 20, CAPTIONS[n], place=track[5 * n]) for n in range(2)]
        enter(catalogue, video, shots, track)
        said = [moment(n, n + 1, text) for n, text in enumerate(CAPTIONS[2:-2])]
        enter(catalogue, gone, said)
        enter(catalogue, home / "card/junk.mp4", [moment(0, 9)])
        enter(catalogue, photograph(home / "card/p.jpg"), [moment(0, 0, place=(1, 2))])
    gone.unlink()
    return (home.rename(home.with_name("moved")) / "out/index.html").as_uri()


@pytest.fixture
def page(browser, address):
    with visiting(browser, address, offline=True) as page:
        yield page


def section(page, number):
    return page.locator("section").nth(number - 1)


def test_it_lists_the_flights_and_shows_captions_and_names_as_text(page):
    assert shown(page) == CAPTIONS and page.title() == "card"
    assert page.locator("h2").all_text_contents() == [NAME, "gone.mp4", "junk.mp4", "Photos"]
    expect(section(page, 1).locator("header")).to_contain_text("1 Jun 2025, 09:30 · 0:40")
    expect(page.get_by_text("written by a model, and can be wrong")).to_be_visible()
    assert page.locator("script").count() == 2  # One is the code, and the other its data.
    page.wait_for_function("() => document.images[0].naturalWidth === 64")


def test_the_filter_tells_the_cameras_way_from_a_movers(browser, tmp_path):
    motions = {"pan": Motion("left"), "van": Motion("still", (Mover(0, (0, 0, 1, 1), "left"),))}
    with filling(tmp_path) as catalogue:
        for name, motion in motions.items():
            enter(catalogue, tmp_path / f"{name}.mp4", [moment(0, 1, name, motion=motion)])
    page = browser.new_page(offline=True)
    page.goto((tmp_path / "index.html").as_uri())
    for typed, captions in {"Camera left": ["pan"], "moving": ["van"], "": ["pan", "van"]}.items():
        page.fill("#filter", typed)
        assert shown(page) == captions


def test_thumbnails_that_were_never_on_the_screen_are_printed(browser, tmp_path):
    pictures = [encoded(Image.new("RGB", (64, 36), (4 * n, 0, 0)), "webp") for n in range(60)]
    with filling(tmp_path) as catalogue:
        for number, picture in enumerate(pictures):
            enter(catalogue, tmp_path / f"{number}.mp4", [moment(0, 1, thumbnail=picture)])
    page = browser.new_page(offline=True)
    page.goto((tmp_path / "index.html").as_uri())
    page.wait_for_function("() => [...document.images].every(image => image.complete)")
    assert page.pdf().count(b"/Subtype /Image") == len(pictures)


def test_typing_filters_the_captions_and_dims_the_other_marks(page):
    page.keyboard.press("/")
    page.keyboard.type("CAFE blue")
    assert shown(page) == [CAPTIONS[1]]
    expect(page.locator("output")).to_have_text("1 of 9 moments")
    expect(page.locator("section:visible")).to_have_count(1)
    assert section(page, 1).locator(".dim").all_text_contents() == ["1"]
    page.fill("#filter", "p.jpg")
    assert shown(page) == [""]
    page.fill("#filter", "")
    assert shown(page) == CAPTIONS


def test_by_keyboard_alone_a_moment_plays_from_its_start(page):
    page.keyboard.press("Tab")
    page.keyboard.type("lake")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.wait_for_function("() => document.querySelector('video').played.length")
    assert page.evaluate("document.querySelector('video').played.start(0)") == 20
    page.keyboard.press("Escape")
    expect(page.locator("video")).to_have_count(0)
    expect(section(page, 1).locator("li a").last).to_be_focused()


@pytest.mark.parametrize(("number", "name"), [(2, "gone.mp4"), (3, "junk.mp4")])
def test_a_video_that_cannot_play_is_named_with_its_time(page, number, name):
    section(page, number).locator("li a").first.click()
    expect(page.get_by_role("alert")).to_contain_text(f"{name} at 0:00")
    page.click("dialog button")
    section(page, 4).locator("li a").click()
    page.wait_for_function("() => document.querySelector('dialog img').naturalWidth === 60")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_offline_footage_is_shown_and_filtered_but_not_played(browser, tmp_path):
    with filling(tmp_path / "out") as catalogue:
        enter(catalogue, film(tmp_path / "here.mp4", "red"), [moment(0, 1, "A field.")])
        enter(catalogue, tmp_path / "away.mp4", [moment(0, 1, "A lake.")])
    page = browser.new_page(offline=True)
    page.goto((tmp_path / "out/index.html").as_uri())
    expect(page.get_by_text("1 file was offline")).to_be_visible()
    page.fill("#filter", "offline")
    assert shown(page) == ["A lake."]
    section(page, 1).locator("img").click()
    expect(page.locator("dialog")).to_be_hidden()


def test_a_mark_on_the_track_leads_to_its_moment(page):
    first, second = (mark.bounding_box() for mark in section(page, 1).locator("svg a").all())
    assert second["y"] < first["y"] and second["x"] == first["x"]
    section(page, 1).locator("svg a").last.click()
    expect(page.locator(":target")).to_contain_text(CAPTIONS[1])


@pytest.mark.parametrize(("media", "width"), [("screen", 320), ("screen", 1400), ("print", 700)])
def test_nothing_is_wider_than_a_phone_or_a_sheet(page, media, width):
    page.set_viewport_size({"width": width, "height": 3000})
    page.emulate_media(media=media, color_scheme="dark")
    edges = "[...document.querySelectorAll('main *')].map(e => e.getBoundingClientRect().right)"
    assert max(page.evaluate(edges)) <= width
    assert page.locator("#filter").is_visible() == (media == "screen")
    ink = page.evaluate("getComputedStyle(document.body).color")
    assert (ink == "rgb(0, 0, 0)") == (media == "print")


def test_without_scripts_every_caption_is_shown(browser, address):
    with visiting(browser, address, java_script_enabled=False) as page:
        assert page.locator("li span").all_text_contents() == CAPTIONS
        expect(page.get_by_text(CAPTIONS[0])).to_be_visible()


def test_an_empty_result_points_to_the_search_by_meaning(page):
    hint = page.get_by_text("matches words, not meaning")
    expect(hint).to_be_hidden()
    page.fill("#filter", "pond")
    expect(hint).to_be_visible()
    expect(hint).to_contain_text("capera serve or capera search")
    page.fill("#filter", "lake")
    expect(hint).to_be_hidden()


def test_the_box_and_the_list_agree_after_back_and_reload(page):
    def agree(typed, captions):
        expect(page.locator("#filter")).to_have_value(typed)
        assert shown(page) == captions

    page.fill("#filter", "lake")
    page.goto("about:blank")
    page.go_back()
    agree("lake", [CAPTIONS[1]])
    page.reload()
    agree("lake", [CAPTIONS[1]])
    section(page, 1).locator("svg a").last.click()
    page.fill("#filter", "field")
    page.go_back()
    agree("lake", [CAPTIONS[1]])
    page.go_forward()
    agree("field", [CAPTIONS[0]])


def test_a_print_says_by_what_it_is_filtered(page):
    page.fill("#filter", "<b>bold")
    page.emulate_media(media="print")
    assert "Filtered by \u201c<b>bold\u201d: 1 of 9 moments." in page.inner_text("main")
    page.emulate_media(media="screen")
    page.fill("#filter", "")
    page.emulate_media(media="print")
    assert "Filtered" not in page.inner_text("main")


def test_on_a_phone_the_result_is_on_the_first_screen(page):
    page.set_viewport_size({"width": 360, "height": 640})
    page.fill("#filter", "lake")
    expect(page.get_by_text(CAPTIONS[1])).to_be_in_viewport(ratio=1)
    expect(section(page, 1).locator("svg")).to_be_visible()


def test_no_mark_hides_another_and_each_moment_has_one(browser, tmp_path):
    hover = [(52 + n % 3 * 1e-6, 4) for n in range(8)] + [(52.001, 4), (52.002, 4.001)]
    crowd = [(52 + n // 12 * 1e-4, 4 + n * 7 % 12 * 1.3e-4) for n in range(150)]
    with filling(tmp_path) as catalogue:
        events = [moment(n, n + 1, f"Scene {n + 1}", place=at) for n, at in enumerate(hover)]
        enter(catalogue, Path("/card/hover.mp4"), events, hover)
        for number, place in enumerate(crowd):
            enter(catalogue, Path(f"/card/{number:03}.jpg"), [moment(0, 0, place=place)])
    with visiting(browser, (tmp_path / "index.html").as_uri()) as page:
        boxes = "marks => marks.map(mark => mark.getBBox()).map(b => [b.x, b.y, b.width, b.height])"
        for number, places in enumerate([hover, crowd], 1):
            section(page, number).locator("svg").scroll_into_view_if_needed()
            marks = section(page, number).locator("svg a")
            pairs = list(itertools.combinations(marks.evaluate_all(boxes), 2))
            assert pairs
            for (x, y, width, height), (x2, y2, width2, height2) in pairs:
                assert max(x2 - x - width, x - x2 - width2, y2 - y - height, y - y2 - height2) > 0
            numbers = marks.evaluate_all(
                "marks => marks.flatMap(m => m.dataset.numbers.split(' '))"
            )
            assert sorted(map(int, numbers)) == list(range(1, len(places) + 1))
        assert section(page, 1).locator("svg a").all_text_contents() == ["1\u20138", "9", "10"]
        page.fill("#filter", "scene 5")
        assert section(page, 1).locator(".dim").all_text_contents() == ["9", "10"]
        section(page, 1).locator("svg a").first.click()
        expect(page.locator(":target")).to_contain_text("Scene 5")


def test_what_a_person_wrote_is_marked_and_found_and_stays_text(browser, tmp_path):
    caption, note = f"A kiln. {AWKWARD[1]}", f"Ask the warden. {AWKWARD[2]}"
    with filling(tmp_path) as catalogue:
        events = [moment(n, n + 1, text) for n, text in enumerate(["A hut.", "A dog.", "A cow."])]
        digest = enter(catalogue, Path("/card/a.mp4"), events).digest
        catalogue.correct(digest, Correction(0, 1, caption=caption, mark="confirmed"))
        catalogue.correct(digest, Correction(1, 2, note=note, mark="rejected"))
    with visiting(browser, (tmp_path / "index.html").as_uri()) as page:
        first, second, third = (" ".join(t.split()) for t in page.locator("li").all_text_contents())
        assert first.endswith(f"{caption} corrected confirmed offline")
        assert second.endswith(f"A dog. rejected Note: {note} offline")
        assert third.endswith("A cow. offline")
        found = {"kiln": [caption], "corrected": [caption], "confirmed": [caption], "hut": []}
        for typed, captions in (found | {"wardens": ["A dog."], "rejected": ["A dog."]}).items():
            page.fill("#filter", typed)
            assert shown(page) == captions


def test_a_section_names_its_town_unless_places_are_left_out(browser, tmp_path):
    with filling(tmp_path) as catalogue:
        enter(catalogue, Path("/card/a.mp4"), [moment(0, 1, "Canals.", place=(52.158, 4.493))])
        enter(catalogue, Path("/card/b.mp4"), [moment(0, 1, "Nowhere.")])
    with visiting(browser, (tmp_path / "index.html").as_uri()) as page:
        expect(section(page, 1).locator("header")).to_contain_text("Leiden, Netherlands")
        expect(page.get_by_text("GeoNames")).to_be_visible()
        page.fill("#filter", "leiden")
        assert shown(page) == ["Canals."]
    with filling(tmp_path) as catalogue:
        catalogue.remember("places", False)
    text = (tmp_path / "index.html").read_text("utf-8")
    assert "Canals." in text and "Leiden" not in text and "GeoNames" not in text
