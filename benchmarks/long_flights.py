"""`index` with the default models on one unbroken shot of two minutes, as a drone records it.

The shot is made up: five seconds of a real 4K clip, played back and forth.
"""

import itertools
import tempfile
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
from av.video.frame import PictureType

from benchmarks.command import capera
from benchmarks.data import DATA

RATE, STRETCH, LOOPS = 30, 150, 12  # Frames a second, frames one way, and times there and back.
SECONDS = 2 * STRETCH * LOOPS / RATE
FORMATS = {"1080p": (1920, 1080, 35_000_000), "4k": (3840, 2160, 100_000_000)}


def write_flight(path: Path, width: int, height: int, bit_rate: int) -> None:
    """In H.264 with a key frame each second. One loop is encoded, and its packets are repeated."""
    with av.open(DATA / "drone/dusk_hills_drone_4k.mp4") as source:
        decoded = itertools.islice(source.decode(video=0), STRETCH)
        frames = [frame.reformat(width, height, "yuv420p") for frame in decoded]
    with av.open(path, "w") as flight:
        options = {"preset": "superfast", "g": str(RATE), "bf": "0"}
        stream = flight.add_stream("libx264", RATE, options, width=width, height=height)
        stream.bit_rate, loop = bit_rate, []
        for number, frame in enumerate([*frames, *reversed(frames)]):
            frame.pts, frame.time_base, frame.pict_type = (
                number,
                Fraction(1, RATE),
                PictureType.NONE,
            )
            loop += stream.encode(frame)
        for number, old in enumerate((loop + stream.encode()) * LOOPS):
            packet = av.Packet(bytes(old))
            packet.stream, packet.time_base = stream, Fraction(1, RATE)
            packet.pts, packet.dts, packet.is_keyframe = number, number, old.is_keyframe
            flight.mux(packet)


def run() -> dict[str, float]:
    figures = {"footage_seconds": SECONDS}
    for name, format in FORMATS.items():
        with tempfile.TemporaryDirectory() as scratch:
            # In a process of its own, or `index` would be charged for its memory.
            with ProcessPoolExecutor(1) as writer:
                writer.submit(write_flight, flight := Path(scratch, "flight.mp4"), *format).result()
            timed = capera("index", flight, f"--output={scratch}/out")
        figures |= {f"{key}_{name}": value for key, value in timed.items()}
    return figures
