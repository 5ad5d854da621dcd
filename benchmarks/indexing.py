"""Times `index` with the default models on real drone clips, from start-up to the page."""

import tempfile
from pathlib import Path

from benchmarks.command import capera
from benchmarks.data import DATA
from capera_jax.catalogue import opening


def run() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        # This first run downloads the weights, and compiles the search for one event.
        capera("index", DATA / "drone/island_town.mp4", f"--output={scratch}/warm")
        timed = capera("index", DATA / "drone", f"--output={scratch}/all")
        uncaptioned = capera("index", DATA / "drone", f"--output={scratch}/bare", "--nocaptions")
        with opening.for_reading(Path(scratch, "all")) as catalogue:
            footage = sum(file.duration for file in catalogue.footage())
            counts = {"footage_seconds": footage, "events": catalogue.count_moments()}
    speeds = {
        "times_real_time": footage / timed["seconds"],
        "nocaptions_seconds": uncaptioned["seconds"],
    }
    return counts | timed | speeds
