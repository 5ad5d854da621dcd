"""Scores `camera` and `movers` on synthetic moves, and on real clips played backwards and frozen.

The synthetic clips are made from real frames. Settings were chosen on the second, fourth, sixth and
so on of the drone clips, by name; the figures are for the others, unless --half=choosing is given.
"""

import argparse
import contextlib
import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np

from benchmarks.data import HALVES, drone_clips
from benchmarks.motion_scenes import CAMERAS, FPS, Scene, random_scene
from capera_jax.media.motion.events import motion_of
from capera_jax.media.motion.records import Motion
from capera_jax.media.stream import FrameStream
from capera_jax.media.video import Video

SCENES = 108  # Each camera motion comes four times with each of no mover, one and two.
LEAST_IOU = 0.5
PAIRS = ("left", "right"), ("up", "down"), ("forward", "backward"), ("clockwise", "anticlockwise")
OPPOSITE = dict(PAIRS) | {second: first for first, second in PAIRS}


def decoded(clip: Path) -> tuple[list[np.ndarray], float]:
    """Returns a clip's frames, with a longer side of 960 pixels at most, and their rate."""
    with av.open(clip) as source:
        stream = source.streams.video[0]
        scale = min(960 / max(stream.width, stream.height), 1)
        width, height = (2 * round(side * scale / 2) for side in (stream.width, stream.height))
        step = max(round(stream.average_rate / 30), 1)
        frames = [
            frame.reformat(width, height, "rgb24").to_ndarray()
            for number, frame in enumerate(source.decode(stream))
            if number % step == 0
        ]
        return frames, round(stream.average_rate / step)


def write(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", fps, {"preset": "veryfast", "g": str(2 * fps)})
        for pixels in frames:
            if not stream.codec_context.is_open:
                stream.height, stream.width, _ = pixels.shape
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        output.mux(stream.encode())


def measured(path: Path) -> Motion:
    with contextlib.closing(FrameStream(lambda: Video(path))) as video:
        return motion_of(video, (0, video.duration))


def encoded_and_measured(frames: Iterable[np.ndarray], fps: float) -> Motion:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "clip.mp4"), frames, fps)
        return measured(path)


def iou(first: np.ndarray, second: np.ndarray) -> float:
    shared = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0).prod()
    return shared / ((first[2:] - first[:2]).prod() + (second[2:] - second[:2]).prod() - shared)


def movers_are_right(motion: Motion, scene: Scene) -> bool:
    """Returns whether each subject has one mover with its direction and box, and no more exist."""
    return len(motion.movers) == len(scene.subjects) and all(
        any(
            mover.direction == subject.direction
            and iou(np.array(mover.box), scene.box(subject, mover.time)) >= LEAST_IOU
            for mover in motion.movers
        )
        for subject in scene.subjects
    )


def scenes(pictures: list[np.ndarray], half: str) -> Iterator[Scene]:
    rng = np.random.default_rng(HALVES.index(half))
    for number in range(SCENES):
        camera, subjects = CAMERAS[number % len(CAMERAS)], number // len(CAMERAS) % 3
        yield random_scene(rng, pictures, camera, subjects)


def with_noise(frame: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Yields a frame again and again, with a sensor's noise of 4 grey levels."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        noise = 4 * rng.standard_normal((*frame.shape[:2], 1), np.float32)
        yield (frame + noise).clip(0, 255).astype(np.uint8)


def run(half: str = "reporting") -> dict[str, float]:
    counts, pictures = Counter[str](), []
    for clip in drone_clips(half):
        frames, fps = decoded(clip)
        pictures += [frames[0], middle := frames[len(frames) // 2]]
        camera, backwards = measured(clip).camera, encoded_and_measured(frames[::-1], fps).camera
        kind = "moving" if camera in OPPOSITE else camera or "null"
        counts[f"real_{kind}"] += 1
        counts[f"real_{kind}_mirrored_backwards"] += backwards == OPPOSITE.get(camera, camera)
        for name, frozen in ("frozen", [middle] * 3 * fps), ("noisy", with_noise(middle, 3 * fps)):
            counts[f"{name}_still"] += encoded_and_measured(frozen, fps) == Motion("still")
    right = Counter[str]()
    for scene in scenes(pictures, half):
        motion = encoded_and_measured(scene.frames(), FPS)
        right["camera"] += motion.camera == scene.camera
        right["movers"] += movers_are_right(motion, scene)
        counts["scenes_with_too_many_movers"] += len(motion.movers) > len(scene.subjects)
    shares = {f"synthetic_{name}": count / SCENES for name, count in right.items()}
    return shares | {"clips": len(drone_clips(half))} | counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=HALVES, default="reporting")
    print(json.dumps(run(parser.parse_args().half)))
