"""Times the app on 100,000 moments, with the real text tower, as Chromium shows it.

The catalogues are made up. A time ends when the results and their pictures have been drawn.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from playwright.sync_api import Browser, Page

from benchmarks.large_catalogues import SHAPES, build, samples
from benchmarks.timing import seconds
from capera_jax.catalogue import opening
from capera_jax.catalogue.embedder_choice import open_embedder, record_embedder
from capera_jax.config.settings import DEFAULT_SIGLIP
from tests.support.chromium import launched

QUERIES = 30
FILTERS = "after=2025-01-01&before=2025-12-31&near=52,4,300"
DRAWN = """async () => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const results = document.querySelector("#results");
  while (results.ariaBusy !== "false") await frame();
  const inView = [...results.querySelectorAll("img")].filter((img) => img.y < innerHeight);
  if (!inView.length) throw new Error(document.querySelector("#messages").innerText);
  await Promise.all(inView.map((img) => img.decode()));
  await frame();
}"""
ASK = f"""async (words) => {{
  const began = performance.now();
  document.querySelector("#words").value = words;
  document.querySelector("#search").requestSubmit();
  await ({DRAWN})();
  return (performance.now() - began) / 1000;
}}"""


def visit(page: Page, address: str) -> None:
    """Opens the app, and waits for its first results and for the map of all flights."""
    with page.expect_response("**/api/tracks*") as tracks:
        page.goto(address)
        page.evaluate(DRAWN)
    tracks.value.finished()
    page.evaluate(DRAWN)


def measure(browser: Browser, folder: Path, queries: list[str]) -> dict[str, float]:
    """Starts `serve`, opens its page at once and again later, and asks each query."""
    command = [sys.executable, "-m", "capera_jax.main", "serve", f"--index={folder}", "--port=0"]
    page, began = browser.new_page(), time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            figures = {"address_seconds": time.perf_counter() - began}
            figures["first_open_seconds"] = seconds(lambda: visit(page, address))
            page.evaluate(ASK, "a first query, which waits for the model")
            figures["model_ready_seconds"] = time.perf_counter() - began
            opens = [seconds(lambda: visit(page, address)) for _ in range(5)]
            plain = [page.evaluate(ASK, query) for query in queries]
            visit(page, f"{address}?{FILTERS}")
            narrowed = [page.evaluate(ASK, query) for query in queries]
            return figures | {
                "open_seconds": statistics.median(opens),
                "query_seconds": statistics.median(plain),
                "slowest_query_seconds": max(plain),
                "filtered_query_seconds": statistics.median(narrowed),
                "memory_gb": psutil.Process(server.pid).memory_info().rss / 1e9,
            }
        finally:
            page.close()
            server.terminate()


def run() -> dict[str, float]:
    captions, _ = samples()
    figures = {}
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as home, launched() as browser:
            folder = Path(home, "catalogue")
            build(Path(home, "card").resolve(), folder, shape)
            with opening.for_writing(folder) as catalogue:
                record_embedder(catalogue, open_embedder(DEFAULT_SIGLIP))
            found = measure(browser, folder, captions[:: len(captions) // QUERIES][:QUERIES])
        figures |= {f"{shape}_{name}": value for name, value in found.items()}
    return figures
