"""Writes the HTML page of `caption`, which shows each caption beside its frames."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capera_jax.inference.captions import Caption
from capera_jax.inference.transcripts import as_row, measurements
from capera_jax.media.finding import FEATURE_SUFFIXES
from capera_jax.media.frame_folders import with_frame_rate
from capera_jax.pages.axes import Timeline, timeline
from capera_jax.pages.rendering import render
from capera_jax.pages.strips import FRAMES, Strip, strips

MAX_FRAMES = 240  # The whole page shows at most this many frames.


class Flight(NamedTuple):
    """One video on the page, with its captions and their frames."""

    file: str
    timeline: Timeline
    rows: list[tuple[Caption, Strip]]

    @property
    def labels(self) -> list[str]:
        """What the timeline says of each row: its caption, after any question."""
        return [f"{row.prompt or ''} {row.caption}".strip() for row, _ in self.rows]


def _has_frames(caption: Caption) -> bool:
    return Path(caption.file).suffix.lower() not in FEATURE_SUFFIXES


def flight_page(captions: Sequence[Caption], fps: float = 30.0) -> str:
    """Returns a page of all captions. If they are many, each gets fewer frames, or none.

    `fps` is the rate of any clip that is a folder of frames.
    """
    visible = [row for row, caption in enumerate(captions) if _has_frames(caption)]
    count = min(max(MAX_FRAMES // max(len(visible), 1), 1), FRAMES)
    spread = np.linspace(0, len(visible) - 1, min(len(visible), MAX_FRAMES))
    pictured = {visible[round(place)] for place in spread}
    flights, photos = [], []
    for file, group in itertools.groupby(range(len(captions)), lambda row: captions[row].file):
        spans = {row: (captions[row].start, captions[row].end) for row in group}
        wanted = [row for row in spans if row in pictured]
        media = with_frame_rate(Path(file), fps)
        made = strips(media, file, [spans[row] for row in wanted], count) if wanted else []
        strip_of = dict(zip(wanted, made, strict=True))
        rows = [(captions[row], strip_of.get(row, Strip())) for row in spans]
        if any(end for _, end in spans.values()):
            flights.append(Flight(file, timeline(list(spans.values())), rows))
        else:
            photos += rows
    names = list(dict.fromkeys(Path(caption.file) for caption in captions))
    return render(
        __package__,
        "flight.html",
        title=names[0].name if len(names) == 1 else f"{len(names):,} files",
        total=len(captions),
        flights=flights,
        photos=photos,
        measured=lambda caption: measurements(as_row(caption)),
        frames=count,
        pictured=len(pictured) if len(pictured) < len(visible) else None,
    )
