"""Times a query of 100,000 moments with the real text tower, and a page of 5,000 in Chromium.

The catalogues are made up. They hold random vectors, with UAVIC's captions and photos.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.data import DATA
from benchmarks.timing import peak_memory_gb, seconds
from capera_jax.catalogue import database, opening, outputs
from capera_jax.catalogue.filters import Filter, Range
from capera_jax.catalogue.ranking import Ranker
from capera_jax.catalogue.store import Store
from capera_jax.config.settings import DEFAULT_SIGLIP, Settings
from capera_jax.inference.embedder import Embedder
from capera_jax.inference.presence import Presence
from capera_jax.media.tracks import Place
from capera_jax.media.video import Video
from capera_jax.pages.rendering import encoded
from capera_jax.pages.strips import thumbnail
from capera_jax.storage import files
from capera_jax.storage.cache import Cache
from tests.support.catalogues import enter, moment
from tests.support.chromium import CHROMIUM, FLAGS

IN_A_FLIGHT, FRAMES, WIDTH, QUERIES = 50, 4, 768, 30
TYPED = ["r", "ro", "road", "road cars", "road", ""]
# Returns the seconds from a keystroke until the next frame has been drawn.
KEYSTROKE = """async (text) => {
  const began = performance.now(), filter = document.querySelector("#filter");
  filter.value = text;
  filter.dispatchEvent(new Event("input"));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return (performance.now() - began) / 1000;
}"""


def samples() -> tuple[list[str], list[bytes]]:
    """Returns UAVIC's captions, and thumbnails of 200 of its photos."""
    rows = [*map(json.loads, (DATA / "uavic/metadata.jsonl").read_text().splitlines())]
    pictures = []
    for row in rows[:200]:
        with Video(DATA / "uavic" / row["file_name"]) as photo:
            pictures.append(encoded(thumbnail(photo, 0).resize((256, 144)), "webp", quality=60))
    return [caption for row in rows for caption in row["captions"]], pictures


def fill(catalogue: Store, count: int, captions: list[str], pictures: list[bytes]) -> None:
    """Adds `count` made-up moments to the catalogue, in flights that have tracks."""
    rng = np.random.default_rng(0)
    for flight in range(count // IN_A_FLIGHT):
        path = rng.normal(0, 1e-4, (12 * IN_A_FLIGHT, 2)).cumsum(axis=0) + np.array([52, 4])
        track, moments = [Place(*pair) for pair in path.round(6).tolist()], []
        for start in range(0, len(track), 12):
            frames = rng.standard_normal((FRAMES, WIDTH), np.float32)
            event = start, start + 12, captions[rng.integers(len(captions))]
            # Extra bytes at the end keep the browser from reusing a decoded picture.
            picture = pictures[rng.integers(len(pictures))] + rng.bytes(4)
            moments.append(moment(*event, frames, track[start + 6], picture))
        enter(catalogue, Path(f"/card/DJI_{flight:04}.MP4"), moments, track)


def search(catalogue: Store, queries: list[str]) -> dict[str, float]:
    """Times the opening of the catalogue, and then each query."""
    embedder = Embedder(DEFAULT_SIGLIP, Cache(files.location(Settings().cache_dir)))
    first = embedder.text("a first query, which loads the tower").block_until_ready()
    began = time.perf_counter()
    ranker = Ranker(catalogue, Presence.of(embedder))
    ranker.best("", first, 1)
    opening = time.perf_counter() - began
    whole = [seconds(lambda q=q: ranker.best(q, embedder.text(q), 10)) for q in queries]
    wanted = Filter(moving=False, height=Range(low=50))
    return {
        "open_seconds": opening,
        "filter_seconds": seconds(lambda: catalogue.search_index.passing(wanted)),
        "query_seconds": statistics.median(whole),
        "slowest_query_seconds": max(whole),
        "text_tower_seconds": statistics.median(
            seconds(lambda q=q: embedder.text(q).block_until_ready()) for q in queries
        ),
        "peak_memory_gb": peak_memory_gb(),
    }


def browse(path: Path) -> dict[str, float]:
    """Times the loading of the page, and typing in its filter."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS).new_page()
        loading = seconds(lambda: page.goto(path.as_uri()))
        keystrokes = [page.evaluate(KEYSTROKE, text) for text in TYPED * 3]
    return {
        "page_mb": path.stat().st_size / 1e6,
        "page_load_seconds": loading,
        "keystroke_seconds": statistics.median(keystrokes),
        "slowest_keystroke_seconds": max(keystrokes),
    }


def run() -> dict[str, float]:
    captions, pictures = samples()
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        with opening.for_writing(Path(small)) as catalogue:
            fill(catalogue, 5000, captions, pictures)
            outputs.write(catalogue, Path(small))
        figures = browse(Path(small, outputs.PAGE))
        with opening.for_writing(Path(large)) as catalogue:
            fill(catalogue, 100_000, captions, pictures)
            figures |= search(catalogue, captions[:: len(captions) // QUERIES])
        return figures | {"catalogue_gb": Path(large, database.NAME).stat().st_size / 1e9}
