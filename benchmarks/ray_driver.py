"""Measures whether the driver of `index --ray` keeps up with 64 workers.

The workers are real Ray actors, which hash each synthetic video and read its flight log. In place
of decoding and the models they sleep, and return made-up moments of the real size. So all of them
fit on one machine, and any time in which they do not sleep is lost to the driver or to Ray.
"""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

from capera_jax import Catalogue
from capera_jax.catalogue import findings
from capera_jax.catalogue.cluster import driver, worker
from capera_jax.catalogue.findings import Finding
from capera_jax.catalogue.planning import Analysis, FilePlan
from capera_jax.catalogue.progress import Progress
from capera_jax.catalogue.records import Copy, EventResult, Pictures
from capera_jax.catalogue.vectors import unit
from capera_jax.pages.rendering import encoded
from tests.support import ray_nodes
from tests.support.cards import film, flight_log, northward

WORKERS, FILES = 64, 1280
FILE_SECONDS, EVENT_SECONDS, FRAMES, WIDTH, THUMBNAIL_BYTES = 60, 12, 4, 768, 6000
THUMBNAIL = encoded(Image.new("RGB", (256, 144)), "webp")  # Random bytes pad it to a usual size.
MODEL_SECONDS = 2.0  # A stand-in takes this long for a file, which is 30 times faster than playing.
# These let so many workers share a few cores, where a cluster would give each its own.
CROWDED = {
    "RAY_worker_register_timeout_seconds": "600",
    "RAY_worker_niceness": "0",  # The driver gets no priority over them.
    "RAY_local_gc_min_interval_s": "3600",  # Ray would have them all collect garbage at once.
}


def write_card(card: Path) -> None:
    """Writes videos with flight logs. A padding box at the end gives each its own content."""
    video = film(card.parent / "video.mp4", "green", seconds=FILE_SECONDS).read_bytes()
    card.mkdir()
    for number in range(FILES):
        path = card / f"DJI_{number:04}.MP4"
        path.write_bytes(video + (12).to_bytes(4) + b"free" + number.to_bytes(4))
        log = flight_log(northward(FILE_SECONDS, longitude=4 + number / 1000))
        path.with_suffix(".SRT").write_text(log)


def made_up(plans: Sequence[FilePlan], *_: Any) -> Iterator[Finding]:
    """Stands in for the pipeline."""
    rng = np.random.default_rng()
    for plan in plans:
        time.sleep(MODEL_SECONDS)
        events, pictures = [], {}
        for start in range(0, FILE_SECONDS, EVENT_SECONDS):
            caption = f"A red truck drives north past {rng.integers(1000)} trees beside a field."
            events.append(event := EventResult(start, start + EVENT_SECONDS, caption, -1.0))
            times = np.linspace(*event.span, FRAMES, endpoint=False)
            frames = unit(rng.standard_normal((FRAMES, WIDTH), np.float32))
            pictures[event.span] = Pictures(times, frames, THUMBNAIL + rng.bytes(THUMBNAIL_BYTES))
        yield Finding.of(plan.copy, Analysis(FILE_SECONDS, plan.method, events, pictures))


def stand_in(arrivals: Path) -> type[worker.Worker]:
    """Returns a worker that waits for all the others, so that their start is not timed."""

    class StandIn(worker.Worker):
        def analyse(self, plans: Sequence[FilePlan], recognised: Sequence[Copy]) -> worker.Reply:
            if not (arrival := arrivals / str(os.getpid())).exists():
                list(made_up(plans[:1]))  # The first file imports what it needs.
                arrival.touch()
                while len(list(arrivals.iterdir())) < WORKERS:
                    time.sleep(0.25)
            with mock.patch.object(findings, "analyse", made_up):
                return super().analyse(plans, recognised)

    return StandIn


def run() -> dict[str, float]:
    stored: list[tuple[float, float]] = []  # Each file has the time, and the driver's CPU time.

    def finished(*arguments: Any, original: Any = Progress.finished, **options: Any) -> None:
        original(*arguments, **options)
        stored.append((time.time(), time.process_time()))

    with (
        tempfile.TemporaryDirectory() as scratch,
        ray_nodes.private_ray(),
        mock.patch.dict(os.environ, CROWDED),
        contextlib.closing(ray_nodes.Nodes()) as nodes,
        mock.patch.object(driver, "Worker", stand_in(arrivals := Path(scratch, "arrivals"))),
        mock.patch.object(Progress, "finished", finished),
    ):
        arrivals.mkdir()
        write_card(card := Path(scratch, "card"))
        nodes.add(num_cpus=WORKERS - 1)
        catalogue = Catalogue(Path(scratch, "catalogue"))
        result = catalogue.index(card, ray=nodes.address, ray_resources={"CPU": 1})
        started = [path.stat().st_mtime for path in arrivals.iterdir()]
    assert (len(started), result.moments) == (WORKERS, FILES * FILE_SECONDS // EVENT_SECONDS)
    (first, first_cpu), (last, last_cpu) = stored[0], stored[-1]
    seconds, ideal = last - max(started), FILES * MODEL_SECONDS / WORKERS
    return {
        "seconds": seconds,
        "ideal_seconds": ideal,
        "efficiency": ideal / seconds,
        "driver_cores": (last_cpu - first_cpu) / (last - first),
        "driver_ms_per_file": 1000 * (last_cpu - first_cpu) / FILES,
    }
