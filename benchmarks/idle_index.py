"""Times `index` on 100,000 made-up moments: with nothing to do, and after one correction."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.large_catalogues import MOMENTS, SHAPES, build
from benchmarks.timing import seconds
from capera_jax.catalogue import opening
from capera_jax.catalogue.records import Correction


def index(card: Path, folder: Path, shape: str) -> None:
    """Runs the command in a new process, and checks that it finds every file unchanged."""
    command = [sys.executable, "-m", "capera_jax.main", "index", card, f"--output={folder}"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert said.startswith(f"Files: {MOMENTS // SHAPES[shape]:,} unchanged. "), said


def measure(home: Path, shape: str) -> dict[str, float]:
    """Times the command with nothing to do, and then after one caption has been corrected."""
    card, folder = home / "card", home / "catalogue"
    build(card, folder, shape)
    index(card, folder, shape)
    idle = statistics.median(seconds(lambda: index(card, folder, shape)) for _ in range(3))
    with opening.for_writing(folder) as catalogue:
        catalogue.correct(catalogue.copies()[0].digest, Correction(0, 0, "Smoke over our barn."))
    changed = seconds(lambda: index(card, folder, shape))
    assert "Smoke over our barn." in (folder / "captions.csv").read_text("utf-8")
    return {f"{shape}_idle_seconds": idle, f"{shape}_after_change_seconds": changed}


def run() -> dict[str, float]:
    figures = {}
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as home:
            figures |= measure(Path(home).resolve(), shape)
    return figures
