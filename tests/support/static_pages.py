"""Opens our static pages in Chromium, and reads what they show and print."""

import contextlib
import re
import zlib

from playwright.sync_api import expect


@contextlib.contextmanager
def visiting(browser, address, **options):
    """Gives a page, and fails if it throws, breaks its policy or asks another site for anything."""
    page, trouble = browser.new_page(**options), []
    own = ("data:", "blob:", "/".join(address.split("/")[:3]))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and trouble.append(line.text))
    page.on("request", lambda request: request.url.startswith(own) or trouble.append(request.url))
    page.goto(address)
    with contextlib.closing(page):
        yield page
    assert not trouble


def shown(page):
    """Returns the captions that pass the filter, once all their sections are there."""
    expect(page.locator("[aria-busy]")).to_have_count(0, timeout=60_000)
    return page.locator("ol > li:not([hidden]) span").all_text_contents()


def printed_colours(page):
    """Returns the colours that fill a shape or a letter in a print without background graphics."""
    pdf = page.pdf(print_background=False)
    streams = re.findall(rb"/FlateDecode\s*/Length \d+>> stream\n(.*?)\nendstream", pdf, re.S)
    drawing = b"".join(map(zlib.decompress, streams))
    fills = re.findall(rb"([\d.]+) ([\d.]+) ([\d.]+) rg\b", drawing)
    return {"#" + bytes(round(255 * float(part)) for part in fill).hex() for fill in fills}
