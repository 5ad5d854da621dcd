"""Times `index` with the default models on one unbroken shot of two minutes.

The shot is made from five seconds of a real 4K clip, played back and forth.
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
    """Writes H.264 with a key frame each second, by repeating the packets of one loop."""
    with av.open(DATA / "drone/dusk_hills_drone_4k.mp4") as source:
        decoded = itertools.islice(source.decode(video=0), STRETCH)
        frames = [frame.reformat(width, height, "yuv420p") for frame in decoded]
    with av.open(path, "w") as flight:
        options = {"preset": "superfast", "g": str(RATE), "bf": "0"}
        stream = flight.add_stream("libx264", RATE, options, width=width, height=height)
        stream.bit_rate, loop = bit_rate, []
        for number, frame in enumerate([*frames, *reversed(frames)]):
            frame.pts, frame.time_base = number, Fraction(1, RATE)
            frame.pict_type = PictureType.NONE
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
            # Another process writes the file, so that its memory does not count as `index`'s.
            with ProcessPoolExecutor(1) as writer:
                writer.submit(write_flight, flight := Path(scratch, "flight.mp4"), *format).result()
            timed = capera("index", flight, f"--output={scratch}/out")
        figures |= {f"{key}_{name}": value for key, value in timed.items()}
    return figures
