"""A drone operator's whole job in the app, in Chromium: by mouse, by keyboard and on a phone.

The models are stand-ins, to which red means smoke, and whose caption for it is "A red field."
Set CAPERA_SCREENSHOTS to a folder to get a picture of each step.
"""

import os
import re
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from capera_jax import Catalogue
from capera_jax.media.video import Video
from tests.support.app import app_page
from tests.support.cards import RGB, table
from tests.support.chromium import needs_chromium
from tests.support.colour_search import colour_search, write_flights

pytestmark = needs_chromium
CORRECTION = "Stubble burning at <b>Miller's</b> farm"
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 720}, "has_touch": True, "is_mobile": True}


class Mouse:
    device = DESKTOP

    def __init__(self, page):
        self.page = page

    def press(self, target, key="Enter"):
        target.click()

    def write(self, field, text):
        self.press(field)
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.type(text)

    def play(self):
        video = self.page.locator("video")
        video.click(position={"x": 24, "y": video.bounding_box()["height"] - 48})  # Its button.

    def close_dialog(self):
        self.press(self.page.get_by_role("button", name="Close"))


class Keyboard(Mouse):
    def press(self, target, key="Enter"):
        expect(target).to_be_visible()
        for _ in range(80):
            if target.evaluate("(target) => target === document.activeElement"):
                return key and self.page.keyboard.press(key)
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab does not reach {target}")

    def write(self, field, text):
        self.press(field, key=None)
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.type(text)

    def play(self):
        self.page.keyboard.press("Space")

    def close_dialog(self):
        self.page.keyboard.press("Escape")


class Finger(Mouse):
    device = PHONE

    def press(self, target, key="Enter"):
        target.scroll_into_view_if_needed()
        expect(target).to_be_in_viewport(ratio=0.99)
        assert self.page.evaluate("document.documentElement.scrollWidth") <= 360
        target.tap()

    def play(self):
        video = self.page.locator("video")
        video.tap(position={"x": 24, "y": video.bounding_box()["height"] - 48})


def do_the_job(hands, catalogue, card, tmp_path, look):
    page, first = hands.page, hands.page.locator("#results li").first
    box, video = page.get_by_role("searchbox"), page.locator("video")
    hands.write(box, "smoke")
    expect(first).to_contain_text("A red field.")
    expect(first).to_contain_text("1 Jun 2025")
    expect(first).to_be_in_viewport()
    look("found")

    [hit] = catalogue.search("smoke", top=1)
    hands.press(first.get_by_role("link"))
    expect(video).to_have_js_property("readyState", 4)
    assert video.evaluate("(video) => video.currentTime") == hit.time and 4 < hit.time < 8
    expect(page.locator("#caption")).to_have_text("A red field.")
    expect(page.locator("#summary")).to_contain_text("0:12 long · 122 m flown · up to 5 m high")
    expect(page.locator("#track")).to_contain_text("Noordwijk")
    expect(page.locator("#position")).to_contain_text(f"{52.24 + hit.time / 10_000:.5f}, 4.45000")
    mark_before = page.locator(".drone").bounding_box()["y"]
    look("opened")

    hands.play()
    expect(page.locator("#caption")).to_have_text("A blue field.")
    expect(page.locator("#position")).to_contain_text("52.241")
    assert page.locator(".drone").bounding_box()["y"] < mark_before  # It has gone north.
    expect(video).to_have_js_property("ended", True)
    hands.press(page.get_by_role("button", name="A red field."))
    hands.write(page.get_by_label("Caption"), CORRECTION)
    hands.press(page.get_by_role("button", name="Save"))
    expect(page.locator("#caption")).to_have_text(f"{CORRECTION}corrected")
    look("corrected")
    hands.close_dialog()

    expect(first).to_contain_text(CORRECTION)
    hands.press(first.get_by_role("checkbox"), "Space")
    look("selected")
    hands.press(page.locator("#export"))
    hands.press(page.locator("#write"))
    expect(page.locator("#exported")).to_contain_text("1 clip and 1 still")
    look("exported")
    with page.expect_download() as download:
        hands.press(page.get_by_role("link", name="Download"))
    zipfile.ZipFile(download.value.path()).extractall(tmp_path / "sent")
    [sent] = (tmp_path / "sent").iterdir()
    [row] = table(sent, next(sent.glob("*.csv")).name)
    assert row["caption"] == CORRECTION and "latitude" not in row
    with Video(next(sent.glob("*.mp4"))) as clip:
        assert clip.duration == pytest.approx(4, abs=0.01)
        for frame in clip.frames([0, 3.9], 4, "bilinear"):
            assert frame[0, 0] == pytest.approx(RGB["red"], abs=12)
    hands.close_dialog()

    again = Catalogue(catalogue.folder).index(card, overrides={"decode.longest_event": 2})
    assert again.outcomes["indexed"] == 3 and again.moments > 5
    expect(page.locator("#totals")).to_contain_text(f"{again.moments} moments")
    hands.write(box, "miller")
    expect(page).to_have_url(re.compile(r"\?q=miller$"))
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
    expect(first).to_contain_text(CORRECTION)
    expect(page.locator("#results li:not(.unsure)")).to_have_count(1)
    look("found_again")


@pytest.mark.parametrize("user", [Mouse, Keyboard, Finger])
def test_find_play_place_correct_export_and_find_again(browser, user, tmp_path):
    card, catalogue = write_flights(tmp_path / "card"), Catalogue(tmp_path / "flights")

    def look(step):
        if folder := os.environ.get("CAPERA_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{user.__name__}_{step}.png"))

    with colour_search():
        catalogue.index(card)
        with app_page(browser, catalogue, **user.device) as page:
            do_the_job(user(page), catalogue, card, tmp_path, look)
