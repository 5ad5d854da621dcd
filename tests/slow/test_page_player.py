"""The player of a catalogue's page, from the disk and from a server without range requests."""

import functools
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.cards import film
from tests.support.catalogues import enter, filling, moment
from tests.support.chromium import needs_chromium
from tests.support.static_pages import visiting

pytestmark = needs_chromium
SCENES = {"A red field.": (0, 100), "A blue lake.": (100, 200), "A green wood.": (250, 300)}
VIDEO = "document.querySelector('video')"


class Ranges(SimpleHTTPRequestHandler):
    """Sends the part of a file that is asked for, as most servers do."""

    def do_GET(self):
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return super().do_GET()
        whole = Path(self.translate_path(self.path)).read_bytes()
        first, last = int(wanted[1]), int(wanted[2] or len(whole) - 1)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{len(whole)}")
        self.send_header("Content-Length", str(last + 1 - first))
        self.end_headers()
        return self.wfile.write(whole[first : last + 1])


class LargeFiles(SimpleHTTPRequestHandler):
    """Says that each video has 4 GB."""

    def send_header(self, keyword, value):
        is_video_size = keyword == "Content-Length" and self.path.endswith(".webm")
        super().send_header(keyword, str(4 * 10**9) if is_video_size else value)

    def copyfile(self, source, outputfile):
        super().copyfile(source, outputfile)
        if self.path.endswith(".webm"):
            self.rfile.read()  # The rest seems to be on its way until the browser hangs up.


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("player")
    colours = "red", "blue", "green"
    video = film(home / "card/a.webm", *colours, seconds=100, format="webm", codec="libvpx")
    with filling(home / "out") as catalogue:
        enter(catalogue, video, [moment(*span, caption) for caption, span in SCENES.items()])
    return home


@pytest.fixture
def page(browser, home):
    with visiting(browser, (home / "out/index.html").as_uri()) as page:
        yield page


@pytest.fixture
def served(browser, home, request):
    handler = functools.partial(request.param, directory=home)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with visiting(browser, f"http://127.0.0.1:{server.server_port}/out/index.html") as page:
            yield page
        server.shutdown()


def play(page, caption):
    """Returns the time from which the video played."""
    page.locator("li", has_text=caption).click()
    page.wait_for_function(f"() => {VIDEO}.played.length")
    return page.evaluate(f"{VIDEO}.played.start(0)")


def test_the_caption_follows_the_picture(page):
    play(page, "A red field.")
    dialog = page.locator("dialog")
    expect(dialog).to_contain_text("A red field.")
    page.evaluate(f"{VIDEO}.currentTime = 99.8")
    expect(dialog).to_contain_text("A blue lake.", timeout=60_000)
    expect(dialog).not_to_contain_text("A red field.")
    page.evaluate(f"{VIDEO}.currentTime = 201")  # No moment covers this time.
    expect(dialog).not_to_contain_text("A blue lake.")
    page.evaluate(f"{VIDEO}.currentTime = 1")
    expect(dialog).to_contain_text("A red field.")


@pytest.mark.parametrize("focused", ["video", "dialog button"])
def test_space_pauses_and_plays_and_does_not_close(page, focused):
    play(page, "A blue lake.")
    page.focus(focused)
    for is_paused in (True, False, True):
        page.keyboard.press("Space")
        assert page.evaluate(f"{VIDEO}.paused") == is_paused
    expect(page.locator("dialog")).to_be_visible()


@pytest.mark.parametrize("served", [Ranges], indirect=True)
def test_with_range_requests_a_video_is_not_loaded_whole(served):
    assert play(served, "A blue lake.") == 100
    assert served.evaluate(f"{VIDEO}.currentSrc").startswith("http:")


@pytest.mark.parametrize("served", [SimpleHTTPRequestHandler], indirect=True)
def test_without_range_requests_a_moment_still_plays_from_its_start(served):
    assert play(served, "A blue lake.") == 100
    served.keyboard.press("Escape")
    assert play(served, "A green wood.") == 250
    expect(served.locator("dialog p[role]:visible")).to_have_count(0)


@pytest.mark.parametrize("served", [LargeFiles], indirect=True)
def test_a_video_too_large_to_load_whole_waits_and_says_where_the_moment_is(served):
    served.locator("li", has_text="A blue lake.").click()
    alert = served.get_by_role("alert")
    expect(alert).to_contain_text("cannot be started in the middle", timeout=60_000)
    expect(alert).to_contain_text("a.webm at 1:40")
    assert served.evaluate(f"{VIDEO}.paused")
    expect(served.locator("dialog")).not_to_contain_text("A blue lake.")
