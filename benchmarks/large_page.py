"""Times the catalogue's page in Chromium, with 5,000 moments in one file and 100,000 in many.

The catalogues are made up.
"""

import statistics
import tempfile
from pathlib import Path

from benchmarks.large_catalogues import build
from benchmarks.timing import seconds
from capera_jax.catalogue import opening
from capera_jax.catalogue.contents import Contents
from capera_jax.catalogue.page import PAGE, page_files
from capera_jax.catalogue.store import Store
from tests.support.chromium import launched

SIZES = 5000, 100_000
TYPED = ["r", "ro", "road", "road cars", "road", "zebra", ""]
# Resolves when a frame has been drawn with the first results, or with the news that there are none.
DRAWN = """async () => {
  while (document.querySelector("#sections[aria-busy]:empty")) {
    await new Promise((done) => setTimeout(done));
  }
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
}"""
KEYSTROKE = f"""async (text) => {{
  const began = performance.now(), filter = document.querySelector("#filter");
  filter.value = text;
  filter.dispatchEvent(new Event("input"));
  await ({DRAWN})();
  return (performance.now() - began) / 1000;
}}"""


def write(catalogue: Store, folder: Path) -> dict[str, float]:
    """Times the making of the page's files, without the catalogue's other outputs."""
    sizes = {}

    def write_all() -> None:
        for name, text in page_files(Contents(catalogue), folder):
            (folder / name).parent.mkdir(exist_ok=True)
            sizes[name] = (folder / name).write_bytes("".join(text).encode())

    return {
        "write_seconds": seconds(write_all),
        "page_mb": sizes.pop(PAGE) / 1e6,
        "side_files": len(sizes),
        "side_files_mb": sum(sizes.values()) / 1e6,
    }


def browse(path: Path) -> dict[str, float]:
    """Times the opening of the page, and typing in its filter from then on."""
    with launched() as browser:
        page = browser.new_page()
        opened = seconds(lambda: (page.goto(path.as_uri()), page.evaluate(DRAWN)))
        keystrokes = [page.evaluate(KEYSTROKE, text) for text in TYPED * 3]
    return {
        "open_seconds": opened,
        "keystroke_seconds": statistics.median(keystrokes),
        "slowest_keystroke_seconds": max(keystrokes),
    }


def run() -> dict[str, float]:
    figures = {}
    for count in SIZES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name, "catalogue")
            build(Path(name, "card"), folder, "videos", count)
            with opening.for_reading(folder) as catalogue:
                measured = write(catalogue, folder)
            measured |= browse(folder / PAGE)
        figures |= {f"{key}_{count}": value for key, value in measured.items()}
    return figures
