"""Times `index` with the default models on flights of two minutes, as drones encode them.

Each is one unbroken shot, made from a stretch of a real clip that is played back and forth. The
steady flights come from a 4K clip. The busy ones come from a fast, low flight in 720p, which is
enlarged and given a sensor's noise. No stretch of those can be skipped as steady.
"""

import argparse
import itertools
import json
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from benchmarks.command import capera
from benchmarks.data import DATA

RATE, SECONDS = 30, 120
NOISE = 4  # A busy flight's luma has even noise of up to so many levels.


class Footage(NamedTuple):
    """The frames of a real clip that are played one way."""

    clip: str
    numbers: range
    is_noisy: bool = False


STEADY = Footage("dusk_hills_drone_4k", range(150))
BUSY = Footage("cycling_bend", range(0, 90, 3), is_noisy=True)


class Flight(NamedTuple):
    """Footage and its encoding in H.264, which always has a key frame each second."""

    footage: Footage
    b_frames: int = 0  # So many lie between two P-frames, and no frame refers to them.
    height: int = 2160
    megabits: int = 100
    has_proxy: bool = False


FLIGHTS = {
    "1080p": Flight(STEADY, height=1080, megabits=35),
    "4k": Flight(STEADY),
    "busy_4k": Flight(BUSY),
    "busy_4k_b_frames": Flight(BUSY, b_frames=2),
    "busy_4k_proxy": Flight(BUSY, has_proxy=True),
}


def there_and_back(flight: Flight) -> Iterator[av.VideoFrame]:
    """Yields the frames of one loop."""
    (clip, numbers, is_noisy), height = flight.footage, flight.height
    with av.open(DATA / f"drone/{clip}.mp4") as source:
        one_way = list(itertools.islice(source.decode(video=0), 0, numbers.stop, numbers.step))
    rng = np.random.default_rng(0)
    for number, original in enumerate([*one_way, *reversed(one_way)]):
        pixels = original.reformat(height * 16 // 9, height, "yuv420p").to_ndarray()
        if is_noisy:
            luma = pixels[:height]
            luma[:] = (luma + rng.integers(-NOISE, NOISE + 1, luma.shape, np.int16)).clip(0, 255)
        frame = av.VideoFrame.from_ndarray(pixels, "yuv420p")
        frame.pts, frame.time_base = number, Fraction(1, RATE)
        yield frame


def encoder_options(flight: Flight) -> dict[str, str]:
    """Returns a quick preset with a camera's tools: arithmetic coding and the loop filter."""
    kilobits = 1000 * flight.megabits
    parameters = (
        f"keyint={RATE}:scenecut=0:open-gop=0:bframes={flight.b_frames}:b-adapt=0:b-pyramid=0:"
        f"vbv-maxrate={kilobits}:vbv-bufsize={kilobits // 4}"
    )
    return {"preset": "superfast", "x264-params": parameters}


def write_flight(path: Path, flight: Flight) -> None:
    """Encodes one loop, and repeats its packets. A proxy is in 720p, as DJI's are."""
    if flight.has_proxy:
        proxy = Flight(flight.footage, height=720, megabits=8)
        write_flight(path.with_suffix(".LRF"), proxy)
    with av.open(path, "w", "mp4") as output:
        stream = output.add_stream("libx264", RATE, encoder_options(flight))
        stream.width, stream.height = flight.height * 16 // 9, flight.height
        stream.bit_rate = 10**6 * flight.megabits
        frames = itertools.chain(there_and_back(flight), [None])
        loop = [packet for frame in frames for packet in stream.encode(frame)]
        for start, old in itertools.product(range(0, SECONDS * RATE, len(loop)), loop):
            packet = av.Packet(bytes(old))
            packet.stream, packet.time_base = stream, Fraction(1, RATE)
            packet.pts, packet.dts = start + old.pts, start + old.dts
            packet.is_keyframe = old.is_keyframe
            output.mux(packet)


def run(names: Sequence[str] = tuple(FLIGHTS)) -> dict[str, float]:
    figures: dict[str, float] = {"footage_seconds": SECONDS}
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "DJI_0001.MP4")
            # Another process writes the file, so that its memory does not count as `index`'s.
            with ProcessPoolExecutor(1) as writer:
                writer.submit(write_flight, path, FLIGHTS[name]).result()
            timed = capera("index", path, f"--output={scratch}/out")
            timed["megabits"] = path.stat().st_size * 8 / 1e6 / SECONDS
        figures |= {f"{key}_{name}": value for key, value in timed.items()}
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", nargs="+", choices=FLIGHTS, default=list(FLIGHTS))
    print(json.dumps(run(parser.parse_args().flights)))
