"""Generated clips in which the view travels over textured ground, and things move on it."""

import contextlib

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from capera_jax.media.arrays import ArrayVideo
from capera_jax.media.motion.events import motion_of
from capera_jax.media.stream import FrameStream
from capera_jax.media.video import Video

FPS, WIDTH, HEIGHT = 5, 320, 192


def texture(width, height, seed=0, mean=110, grain=2):
    noise = gaussian_filter(np.random.default_rng(seed).standard_normal((height, width)), grain)
    grey = (mean + 25 * noise / noise.std()).clip(0, 255).astype(np.uint8)
    return Image.fromarray(grey).convert("RGB")


GROUND = texture(3 * WIDTH, 4 * HEIGHT)


def film(seconds=3, fps=FPS, pan=(0, 0), zoom=0, turn=0, shake=0):
    """Returns frames as images. In each second the view pans by pixels, and zooms by a share.

    The picture's content turns anticlockwise by `turn` degrees a second, as Pillow's does.
    """
    frames, rng = [], np.random.default_rng(0)
    for time in np.arange(round(seconds * fps)) / fps:
        middle = np.array(GROUND.size) / 2 + np.multiply(pan, time) + shake * rng.normal(size=2)
        half = np.array([WIDTH, HEIGHT]) / 2 / (1 + zoom) ** time
        ground = GROUND.rotate(turn * time, Image.Resampling.BILINEAR)
        frames.append(ground.resize((WIDTH, HEIGHT), box=(*(middle - half), *(middle + half))))
    return frames


def with_thing(frames, start, velocity, size=(20, 14), fps=FPS, thing=None):
    """Pastes a bright thing, whose top left corner and velocity are in the picture's pixels."""
    thing = thing or texture(*size, seed=1, mean=200, grain=1.5)
    for number, frame in enumerate(frames):
        place = np.add(start, np.multiply(velocity, number / fps))
        frame.paste(thing, place.round().astype(int).tolist())
    return frames


def opened(media, fps=FPS):
    """Opens a list of images as an array, or else an encoded video."""
    if isinstance(media, list):
        return contextlib.closing(FrameStream(lambda: ArrayVideo(np.stack(media), fps, "clip")))
    return contextlib.closing(FrameStream(lambda: Video(media)))


def measured(media, fps=FPS):
    with opened(media, fps) as video:
        return motion_of(video, (0, video.duration))
