"""A catalogue's index.html in Chromium, opened from the disk."""

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from capera_jax.media.motion.records import Motion, Mover
from capera_jax.pages.rendering import encoded
from tests.support.cards import film, northward, photograph
from tests.support.catalogues import AWKWARD, enter, filling, moment
from tests.support.chromium import CHROMIUM, FLAGS, needs_chromium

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


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def page(browser, address):
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and trouble.append(line.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
    page.goto(address)
    yield page
    page.close()
    assert not trouble


def shown(page):
    return page.locator("ol > li:not([hidden]) span").all_text_contents()


def test_it_lists_the_flights_and_shows_captions_and_names_as_text(page):
    assert shown(page) == CAPTIONS and page.title() == "card"
    assert page.locator("h2").all_text_contents() == [NAME, "gone.mp4", "junk.mp4", "Photos"]
    expect(page.locator("#f1 header")).to_contain_text("1 Jun 2025, 09:30 · 0:40")
    expect(page.get_by_text("written by a model, and can be wrong")).to_be_visible()
    assert page.locator("script").count() == 1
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
    assert page.locator("#f1 .dim").all_text_contents() == ["1"]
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
    expect(page.locator("#f1-2 a")).to_be_focused()


@pytest.mark.parametrize(("tile", "name"), [("#f2-1", "gone.mp4"), ("#f3-1", "junk.mp4")])
def test_a_video_that_cannot_play_is_named_with_its_time(page, tile, name):
    page.click(f"{tile} a")
    expect(page.get_by_role("alert")).to_contain_text(f"{name} at 0:00")
    page.click("dialog button")
    page.click("#f4-1 a")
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
    page.click("#f1-1 img")
    expect(page.locator("dialog")).to_be_hidden()


def test_a_mark_on_the_track_leads_to_its_moment(page):
    first, second = (mark.bounding_box() for mark in page.locator("#f1 circle").all())
    assert second["y"] < first["y"] and second["x"] == first["x"]
    page.locator("#f1 .map a").last.click()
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
