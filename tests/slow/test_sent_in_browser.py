"""Chromium plays previews that are put end to end, and an export's page with no network."""

import base64
from fractions import Fraction

import pytest
from playwright.sync_api import expect

from capera_jax.catalogue import export
from capera_jax.media.transcoding import preview
from tests.catalogue.test_export import found
from tests.support.cards import film
from tests.support.chromium import needs_chromium
from tests.support.footage import encode

pytestmark = needs_chromium

APPEND_AND_PLAY = """async pieces => {
  const once = (target, name) => new Promise((resolve, reject) => {
    target.addEventListener(name, resolve, {once: true});
    target.addEventListener("error", reject, {once: true});
  });
  const video = document.createElement("video"), source = new MediaSource();
  video.src = URL.createObjectURL(source);
  await once(source, "sourceopen");
  const buffer = source.addSourceBuffer('video/mp4; codecs="avc1.640028"');
  for (const [start, content] of pieces) {
    buffer.timestampOffset = start;
    buffer.appendBuffer(Uint8Array.from(atob(content), letter => letter.charCodeAt(0)));
    await once(buffer, "updateend");
  }
  const ranges = [...Array(buffer.buffered.length).keys()].flatMap(
    n => [buffer.buffered.start(n), buffer.buffered.end(n)]);
  source.endOfStream();
  Object.assign(video, {muted: true, playbackRate: 16});
  await Promise.all([once(video, "ended"), video.play()]);
  return ranges;
}"""


@pytest.mark.parametrize(
    ("count", "options", "seconds"),
    [
        (9, {"rate": 1}, 9),
        (240, {"rate": Fraction(30_000, 1001), "codec": "libx265"}, 8.008),
        (7, {"times": [0, 0.1, 0.2, 0.21, 8.3, 8.4, 8.5], "options": {"bf": "0"}}, 8.6),
    ],
    ids=["one frame a second", "a very short last piece", "a variable rate"],
)
def test_previews_join_without_a_gap(count, options, seconds, browser, tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(encode(count, **options))
    pieces = [(t, base64.b64encode(preview(path, (t, t + 4))).decode()) for t in (4, 0, 8)]
    with browser.new_page(offline=True) as page:
        assert page.evaluate(APPEND_AND_PLAY, pieces) == pytest.approx([0, seconds], abs=1e-3)


def test_an_export_that_was_moved_plays_on_a_phone_and_prints_its_pictures(browser, tmp_path):
    video = film(tmp_path / "card/é #1.mp4", "red", "blue")
    export.write([found(video, note="long" * 60)], tmp_path / "out", places=False)
    video.unlink()
    folder = (tmp_path / "out").rename(tmp_path / "sent")
    with browser.new_page(offline=True, viewport={"width": 360, "height": 700}) as page:
        page.goto((folder / "index.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.locator("video").evaluate("video => { video.muted = true; return video.play(); }")
        expect(page.locator("video")).to_have_js_property("ended", True, timeout=60_000)
        expect(page.locator("video")).to_have_js_property("duration", 1)
        page.emulate_media(media="print")
        expect(page.locator("video")).to_be_hidden()
        expect(page.locator("img")).to_be_visible()
        expect(page.locator("img")).to_have_js_property("naturalWidth", 64)
