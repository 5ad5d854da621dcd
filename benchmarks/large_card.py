"""Measures `index` on cards of 100 and 1,000 generated clips, and again with nothing to do.

It uses the real SigLIP but no captioner, which would take more than an hour.
"""

import tempfile
from pathlib import Path

from benchmarks.command import capera
from capera_jax.data.sources.rendering import Shot, render

LOG = "1\n00:00:00,000 --> 00:00:01,000\n[latitude: 52.{0:04}] [longitude: 4.0]\n"


def write_card(card: Path, count: int) -> None:
    """Writes one-second clips with flight logs, in folders of 100 as a DJI drone does."""
    for number in range(count):
        path = card / f"{100 + number // 100}MEDIA/DJI_{number:04}.MP4"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(render([Shot("red", "car", "sand", "north", number, 9, 12, 1, number)]))
        path.with_suffix(".SRT").write_text(LOG.format(number))


def run() -> dict[str, float]:
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        for count in (100, 1000):
            write_card(card := Path(scratch, f"card{count}"), count)
            command = ["index", card, f"--output={scratch}/out{count}", "--nocaptions"]
            figures |= {f"{name}_{count}": x for name, x in capera(*command).items()}
        return figures | {f"{name}_again": x for name, x in capera(*command).items()}
