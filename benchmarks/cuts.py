"""Finds the cuts in files that are joined from real drone clips, and compares PySceneDetect."""

import contextlib
import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np

from benchmarks.data import DATA
from benchmarks.timing import race
from capera_jax.config.settings import DecodeSettings
from capera_jax.media import shots
from capera_jax.media.stream import FrameStream
from capera_jax.media.video import Video

FPS, WIDTH, HEIGHT = 30, 1280, 720
TOLERANCE = 0.5  # Seconds.


def join(clips: Sequence[Path], path: Path) -> list[float]:
    """Joins the clips as H.264 with evenly spaced key frames, and returns the times of the cuts."""
    ends, written = [], 0
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", FPS, {"preset": "veryfast", "sc_threshold": "0"})
        stream.width, stream.height = WIDTH, HEIGHT
        for clip in clips:
            first = written
            with av.open(clip) as source:
                for frame in source.decode(video=0):
                    pixels = frame.reformat(WIDTH, HEIGHT, "yuv420p").to_ndarray()
                    while written - first <= frame.time * FPS:
                        output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "yuv420p")))
                        written += 1
            ends.append(written / FPS)
        output.mux(stream.encode())
    return ends[:-1]


def ours(path: Path) -> list[float]:
    with contextlib.closing(FrameStream(lambda: Video(path))) as video:
        return [start for start, _ in shots.events(video, DecodeSettings().longest_event)][1:]


def peer(path: Path) -> list[float]:
    import scenedetect

    scenes = scenedetect.detect(str(path), scenedetect.AdaptiveDetector())
    return [start.get_seconds() for start, _ in scenes[1:]]


def count(found: Sequence[float], cuts: Sequence[float]) -> dict[str, float]:
    """Counts the true cuts that have a boundary within TOLERANCE, and gives the worst error."""
    errors = np.abs(np.subtract.outer(cuts, found)).min(axis=1, initial=np.inf)
    hit = errors[errors <= TOLERANCE]
    return {"cuts": len(hit), "boundaries": len(found), "worst_error": hit.max(initial=0)}


def run() -> dict[str, float]:
    """Scores both sides on two files, which hold ten clips each, and times them on the first."""
    clips, result = sorted((DATA / "drone").glob("*.mp4")), {}
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{name}.mp4") for name in ("first", "second")}
        cuts = {name: join(clips[i::2], path) for i, (name, path) in enumerate(paths.items())}
        for name, find in itertools.product(paths, (ours, peer)):
            counted = count(find(paths[name]), cuts[name])
            result |= {f"{name}_{find.__name__}_{key}": value for key, value in counted.items()}
        path = paths["first"]
        with Video(path) as video:
            result["footage_seconds"] = video.duration
        times = race(lambda: lambda: ours(path), lambda: lambda: peer(path), rounds=3)
    return result | {key: times[key] for key in ("seconds", "peer_seconds", "ratio")}
