"""Turns a decoded frame into upright pixels: a model's square, a crop of it, or a grey copy."""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Interpolation, VideoReformatter
from jaxtyping import UInt8
from PIL import Image

from capera_jax.media.tone_mapping import is_hdr, to_sdr

T = TypeVar("T")
Decoded = Image.Image | av.VideoFrame
Frame = UInt8[np.ndarray, "size size 3"]
Grey = UInt8[np.ndarray, "height width"]

_EXACT_COLOURS = Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_YUV = ("yuv", "nv12", "p010")  # The names of the usual layouts of video begin like this.
# Colour matrices, as ITU-T H.273 numbers them. FFmpeg's scaler refuses any but the usable ones.
_USABLE_MATRICES, _UNSPECIFIED_MATRIX = (0, 1, 2, 4, 5, 6, 7, 9), 2
_MATRIX_OF_PRIMARIES: dict[int, int] = {ColorPrimaries.BT709: 1, ColorPrimaries.BT2020: 9}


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

    def __init__(self, orientation: Orientation | None = None, pixel_aspect: float = 1) -> None:
        """`pixel_aspect` is a stored pixel's width over its height: not 1 in anamorphic video."""
        self.orientation, self._pixel_aspect = orientation or Orientation(), pixel_aspect
        self._reformatters: dict[tuple[object, ...], VideoReformatter] = {}
        self._latest: dict[tuple[int, str], tuple[Decoded, Frame]] = {}

    def square(self, frame: Decoded, size: int, resample: str) -> Frame:
        """Returns the whole frame as an RGB square, squeezed and not cropped."""
        latest = self._latest.get((size, resample))
        if not latest or latest[0] is not frame:
            if isinstance(frame, Image.Image):
                pixels = resize(frame, size, resample)
            else:
                pixels = self.resized(frame, size, size, resample)
            latest = self._latest[size, resample] = frame, pixels
        return latest[1].copy()

    def resized(
        self, frame: av.VideoFrame, width: int, height: int, resample: str
    ) -> UInt8[np.ndarray, "rows columns 3"]:
        """Returns the whole frame in RGB, scaled to a width and a height and then made upright."""
        return self._to_sdr(self._rgb(frame, width, height, resample), frame)

    def sides(self, frame: Decoded) -> tuple[int, int]:
        """Returns the upright frame's width and height, as a player shows it."""
        width, height = self._undistorted(frame)
        return (height, width) if self.orientation.transpose else (width, height)

    def crop(self, frame: Decoded, rows: slice, columns: slice) -> Image.Image:
        """Returns a part of the frame at its full resolution, which is that of `sides`."""
        if isinstance(frame, Image.Image):
            return frame.crop((columns.start, rows.start, columns.stop, rows.stop))
        whole = self._rgb(frame, *self._undistorted(frame), "bicubic")
        return Image.fromarray(self._to_sdr(whole[rows, columns], frame))

    def reduced(self, frame: Decoded, most: int) -> Decoded:
        """Returns a far larger frame at the size that `grey` gives, and any other as it is.

        Two small pictures are then made of it with only one pass over all of its pixels.
        """
        if isinstance(frame, Image.Image) or self._pixel_aspect != 1:
            return frame
        if max(frame.width, frame.height) <= 2 * most or not frame.format.name.startswith(_YUV):
            return frame
        return self._scaled(frame, *self._within(frame, most), None, Interpolation.BILINEAR)

    def grey(self, frame: Decoded, most: int) -> Grey:
        """Returns the luma, undistorted and with no side longer than `most` pixels."""
        width, height = self._within(frame, most)
        if isinstance(frame, Image.Image):
            return np.array(frame.convert("L").resize((width, height), Image.Resampling.BILINEAR))
        return self._reformat(frame, width, height, "gray", Interpolation.BILINEAR).copy()

    def _within(self, frame: Decoded, most: int) -> tuple[int, int]:
        width, height = self._undistorted(frame)
        scale = min(most / max(width, height), 1)
        return max(round(width * scale), 1), max(round(height * scale), 1)

    def _undistorted(self, frame: Decoded) -> tuple[int, int]:
        return max(round(frame.width * self._pixel_aspect), 1), frame.height

    def _rgb(self, frame: av.VideoFrame, width: int, height: int, resample: str) -> np.ndarray:
        how = Interpolation[resample.upper()] | _EXACT_COLOURS
        # In rgb48le the scaler loses red and green, if it is bilinear and keeps the height.
        layout = "gbrp16le" if is_hdr(frame.color_trc) else "rgb24"
        return self._reformat(frame, width, height, layout, how)

    def _reformat(
        self, frame: av.VideoFrame, width: int, height: int, layout: str, how: int
    ) -> np.ndarray:
        return self.orientation.upright(
            self._scaled(frame, width, height, layout, how).to_ndarray()
        )

    def _scaled(
        self, frame: av.VideoFrame, width: int, height: int, layout: str | None, how: int
    ) -> av.VideoFrame:
        reformatter = self._reformatters.setdefault(
            (width, height, layout, how), VideoReformatter()
        )
        replace_odd_tags(frame)
        return reformatter.reformat(frame, width, height, layout, interpolation=how, threads=1)

    @staticmethod
    def _to_sdr(pixels: np.ndarray, frame: av.VideoFrame) -> Frame:
        transfer = frame.color_trc
        return to_sdr(pixels, transfer, frame.color_primaries) if is_hdr(transfer) else pixels


def replace_odd_tags(frame: av.VideoFrame) -> None:
    """Mends colour tags that the scaler refuses. Cameras use none, so such a tag is a mistake."""
    if frame.colorspace not in _USABLE_MATRICES:
        frame.colorspace = _MATRIX_OF_PRIMARIES.get(frame.color_primaries, _UNSPECIFIED_MATRIX)
    if frame.color_range not in (ColorRange.MPEG, ColorRange.JPEG):
        frame.color_range = ColorRange.UNSPECIFIED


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
