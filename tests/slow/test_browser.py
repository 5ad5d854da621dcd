"""The pages in a real browser."""

import html
import json
import re
import subprocess

import pytest

from capera_jax.inference.captions import Caption
from capera_jax.inference.flight_page import flight_page
from tests.evaluation.test_pages import MARKUP, clip_report, dnc_report, flight_video
from tests.support.chromium import CHROMIUM, FLAGS, launched, needs_chromium
from tests.support.static_pages import printed_colours

SCREENS = [(340, "dark"), (1200, "light")]
# The pages may run no script, so one that holds them in frames measures them.
MEASURE = """<script>onload = () => document.body.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page, contentWindow: view}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    scripts: page.scripts.length,
    images: [...page.images].map(image => image.naturalWidth > 0 && image.height > 20),
    background: view.getComputedStyle(page.body).backgroundColor,
    text: page.body.innerText,
  })))</script>"""


@needs_chromium
def test_pages_fit_the_screen_and_show_their_pictures_and_text(tmp_path):
    text, video = f"{MARKUP} {'long' * 40}", flight_video(tmp_path / "flight.mp4")
    history = [{"step": n, "loss": 9 / n, "val_cider": n} for n in range(1, 31)]
    pages = [
        clip_report(tmp_path, text, history=history)[1],
        dnc_report(tmp_path, text=text)[1],
        flight_page([Caption(video, n, n + 3600, text, -1) for n in (0, 3600)]),
    ]
    cases = [(page, *screen) for page in pages for screen in SCREENS]
    frames = "".join(
        f'<iframe width="{width}" style="color-scheme:{scheme}" srcdoc="{html.escape(page)}">'
        "</iframe>"
        for page, width, scheme in cases
    )
    holder = tmp_path / "holder.html"
    holder.write_text(f'<!DOCTYPE html><meta charset="utf-8">{MEASURE}{frames}', encoding="utf-8")

    command = [CHROMIUM, *FLAGS, "--headless", f"--user-data-dir={tmp_path}/data", "--dump-dom"]
    done = subprocess.run(
        [*command, holder.as_uri()], capture_output=True, encoding="utf-8", timeout=180, check=True
    )
    measured = json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout, re.S)[1]))
    for (page, _, scheme), seen in zip(cases, measured, strict=True):
        assert (seen["overflow"], seen["scripts"]) == (0, 0)
        assert seen["images"] == [True] * page.count("<img") != []
        assert (seen["background"] == "rgb(255, 255, 255)") == (scheme == "light")
        assert text in seen["text"]


@pytest.fixture(scope="module")
def page():
    with launched() as browser:
        yield browser.new_page(offline=True, color_scheme="dark")


@needs_chromium
def test_a_report_prints_its_bars_and_its_warning(page, tmp_path):
    page.set_content(clip_report(tmp_path)[1])
    assert page.locator(".warning").count() and page.locator(".gauge span").count()
    # The headline score has the colour of the bars, and must not stand in for them.
    page.locator(".tiles").evaluate("tiles => tiles.remove()")
    assert {"#1f6fd6", "#b42318"} <= printed_colours(page)


@needs_chromium
def test_a_flight_prints_its_timeline_and_says_who_wrote_the_captions(page, tmp_path):
    video = flight_video(tmp_path / "flight.mp4", frames=10)
    page.set_content(flight_page([Caption(video, n / 10, (n + 1) / 10, "A", -1) for n in (0, 1)]))
    assert {"#cfe1fa", "#a9c9f5"} <= printed_colours(page)
    page.emulate_media(media="print")
    assert "written by a model, and can be wrong" in page.inner_text("header")
