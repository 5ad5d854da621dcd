"""A page of what a model said about some footage."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from capera_jax.report.page import render
from capera_jax.report.strips import FRAMES, Strip, strips
from capera_jax.report.timeline import Timeline, timeline
from capera_jax.report.transcripts import Caption

MAX_FRAMES = 240  # On the whole page.


class Flight(NamedTuple):
    file: str
    timeline: Timeline
    rows: list[tuple[Caption, Strip]]


def flight_page(captions: Sequence[Caption]) -> str:
    """Every caption is listed. With many, each gets fewer frames, and then only some get one."""
    visible = [row for row, c in enumerate(captions) if Path(c.file).suffix.lower() != ".npy"]
    count = min(max(MAX_FRAMES // max(len(visible), 1), 1), FRAMES)
    spread = np.linspace(0, len(visible) - 1, min(len(visible), MAX_FRAMES))
    pictured = {visible[round(place)] for place in spread}
    flights, photos = [], []
    for file, group in itertools.groupby(enumerate(captions), lambda pair: pair[1].file):
        own = dict(group)
        spans = {row: (caption.start, caption.end) for row, caption in own.items()}
        wanted = [row for row in own if row in pictured]
        made = strips(Path(file), file, [spans[row] for row in wanted], count) if wanted else []
        found = dict(zip(wanted, made, strict=True))
        rows = [(caption, found.get(row, Strip())) for row, caption in own.items()]
        if any(caption.end for caption in own.values()):
            flights.append(Flight(file, timeline(list(spans.values())), rows))
        else:
            photos += rows
    names = list(dict.fromkeys(Path(caption.file) for caption in captions))
    return render(
        "flight.html",
        title=names[0].name if len(names) == 1 else f"{len(names):,} files",
        total=len(captions),
        flights=flights,
        photos=photos,
        frames=count,
        pictured=len(pictured) if len(pictured) < len(visible) else None,
    )
