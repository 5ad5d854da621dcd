"""Turns a decoded frame into upright pixels: a model's square, a crop of it, or a grey copy."""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from jaxtyping import UInt8
from PIL import Image

from capera_jax.media.tone_mapping import is_hdr, to_sdr

T = TypeVar("T")
Decoded = Image.Image | av.VideoFrame
Frame = UInt8[np.ndarray, "size size 3"]
Grey = UInt8[np.ndarray, "height width"]

_EXACT_COLOURS = Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


class Orientation(NamedTuple):
    """These steps, in this order, make a stored frame upright."""

    transpose: bool = False
    mirror: bool = False  # Left to right.
    flip: bool = False  # Top to bottom.

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Self:
        """Reads a frame's display matrix."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        """Returns a view of the pixels that is the right way up."""
        pixels = pixels.swapaxes(0, 1) if self.transpose else pixels
        pixels = np.fliplr(pixels) if self.mirror else pixels
        return np.flipud(pixels) if self.flip else pixels


class Scaler:
    """Resizes one video's frames. It makes a frame's square once, however often it is asked."""

    def __init__(self, orientation: Orientation | None = None) -> None:
        self._orientation = orientation or Orientation()
        self._reformatters: dict[tuple[object, ...], VideoReformatter] = {}
        self._latest: dict[tuple[int, str], tuple[Decoded, Frame]] = {}

    def square(self, frame: Decoded, size: int, resample: str) -> Frame:
        """Returns the whole frame as an RGB square, squeezed and not cropped."""
        latest = self._latest.get((size, resample))
        if not latest or latest[0] is not frame:
            if isinstance(frame, Image.Image):
                pixels = resize(frame, size, resample)
            else:
                pixels = self._to_sdr(self._rgb(frame, size, size, resample), frame)
            latest = self._latest[size, resample] = frame, pixels
        return latest[1].copy()

    def sides(self, frame: Decoded) -> tuple[int, int]:
        """Returns the upright frame's width and height."""
        turned = self._orientation.transpose
        return (frame.height, frame.width) if turned else (frame.width, frame.height)

    def crop(self, frame: Decoded, rows: slice, columns: slice) -> Image.Image:
        """Returns a part of the upright frame, at its full resolution."""
        if isinstance(frame, Image.Image):
            return frame.crop((columns.start, rows.start, columns.stop, rows.stop))
        whole = self._rgb(frame, frame.width, frame.height, "bicubic")
        return Image.fromarray(self._to_sdr(whole[rows, columns], frame))

    def grey(self, frame: Decoded, most: int) -> Grey:
        """Returns the luma, undistorted and with no side longer than `most` pixels."""
        scale = min(most / max(frame.width, frame.height), 1)
        width, height = (max(round(side * scale), 1) for side in (frame.width, frame.height))
        if isinstance(frame, Image.Image):
            return np.array(frame.convert("L").resize((width, height), Image.Resampling.BILINEAR))
        return self._reformat(frame, width, height, "gray", Interpolation.BILINEAR).copy()

    def _rgb(self, frame: av.VideoFrame, width: int, height: int, resample: str) -> np.ndarray:
        how = Interpolation[resample.upper()] | _EXACT_COLOURS
        return self._reformat(frame, width, height, "rgb48le" if is_hdr(frame) else "rgb24", how)

    def _reformat(
        self, frame: av.VideoFrame, width: int, height: int, layout: str, how: int
    ) -> np.ndarray:
        reformatter = self._reformatters.setdefault(
            (width, height, layout, how), VideoReformatter()
        )
        scaled = reformatter.reformat(frame, width, height, layout, interpolation=how, threads=1)
        return self._orientation.upright(scaled.to_ndarray())

    @staticmethod
    def _to_sdr(pixels: np.ndarray, frame: av.VideoFrame) -> Frame:
        return to_sdr(pixels, frame) if is_hdr(frame) else pixels


class Picture(NamedTuple):
    """A decoded frame, the time at which it comes on screen, and its video's scaler."""

    time: float
    frame: Decoded
    scaler: Scaler


Render = Callable[[Picture], T]  # It makes of a picture what a reader wants.


def as_square(size: int, resample: str) -> Render[Frame]:
    """Returns the way to render a whole frame as a model takes it."""
    return lambda picture: picture.scaler.square(picture.frame, size, resample)


def resize(image: Image.Image, size: int, resample: str) -> Frame:
    """Returns a picture as a square of this size, squeezed and not cropped."""
    return np.array(image.resize((size, size), Image.Resampling[resample.upper()]))
