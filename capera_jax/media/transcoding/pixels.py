"""Turns decoded frames into what H.264 players take: upright 8-bit 4:2:0 in BT.709."""

import functools
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from jaxtyping import UInt8, UInt16

from capera_jax.media.lenses import plane_rows
from capera_jax.media.pictures import Picture, replace_odd_tags
from capera_jax.media.tone_mapping import is_hdr, to_sdr

Planes = list[UInt8[np.ndarray, "rows columns"]]  # They are Y, Cb and Cr.

_HALD_LEVEL = 8  # The table of colours has the square of this many levels for each channel.
_HDR_LAYOUT = "gbrp10le"


def fitted(sides: tuple[int, int], most: tuple[int, int]) -> tuple[int, int]:
    """Returns even sides of the same shape that fit in `most`, which is turned to suit them."""
    scale = min(max(most) / max(sides), min(most) / min(sides), 1)
    width, height = (max(round(side * scale) // 2 * 2, 2) for side in sides)
    return width, height


class Converter:
    """Renders the pictures of one video as planes of one size."""

    def __init__(self, sides: tuple[int, int], how: Interpolation) -> None:
        self._sides, self._how = sides, how
        self._to_rgb, self._to_yuv = VideoReformatter(), VideoReformatter()
        self._tone_mappers: dict[tuple[int, int], _ToneMapper] = {}

    def __call__(self, picture: Picture) -> Planes:
        """Returns the picture's planes, scaled and upright."""
        orientation, frame = picture.scaler.orientation, picture.frame
        width, height = self._sides[::-1] if orientation.transpose else self._sides
        if not isinstance(frame, av.VideoFrame):
            frame = av.VideoFrame.from_image(frame)
        replace_odd_tags(frame)
        if is_hdr(frame.color_trc):
            colours = frame.color_trc, frame.color_primaries
            if colours not in self._tone_mappers:
                self._tone_mappers[colours] = _ToneMapper(width, height, *colours)
            signal = self._to_rgb.reformat(
                frame, width, height, _HDR_LAYOUT, interpolation=self._how, threads=1
            )
            frame = self._tone_mappers[colours](signal)
        scaled = self._to_yuv.reformat(
            frame,
            width,
            height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            interpolation=self._how,
            threads=1,
        )
        return [orientation.upright(plane_rows(plane)) for plane in scaled.planes]


def bare_frame(planes: Planes) -> av.VideoFrame:
    """Returns a new frame, which has none of the side data that an encoder would write as SEI."""
    height, width = planes[0].shape
    frame = av.VideoFrame(width, height, "yuv420p")
    for plane, pixels in zip(frame.planes, planes, strict=True):
        plane_rows(plane)[:] = pixels
    return frame


class _ToneMapper:
    """Applies `to_sdr` as a table of colours, since its arithmetic is too slow for video."""

    def __init__(self, width: int, height: int, transfer: int, primaries: int) -> None:
        table = av.VideoFrame.from_ndarray(_hald_image(transfer, primaries), "rgb48le")
        table.pts = self._count = 0
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        self._input = graph.add_buffer(None, width, height, _HDR_LAYOUT, time_base=Fraction(1))
        table_input = graph.add_buffer(
            None, table.width, table.height, "rgb48le", None, Fraction(1)
        )
        lookup = graph.add("haldclut", "clut=first")
        self._output = graph.add("buffersink")
        self._input.link_to(lookup, 0, 0)
        table_input.link_to(lookup, 0, 1)
        lookup.link_to(self._output)
        graph.configure()
        table_input.push(table)
        table_input.push(None)

    def __call__(self, signal: av.VideoFrame) -> av.VideoFrame:
        signal.pts, self._count = self._count, self._count + 1
        self._input.push(signal)
        mapped = self._output.pull()
        assert isinstance(mapped, av.VideoFrame)
        return mapped


@functools.cache
def _hald_image(transfer: int, primaries: int) -> UInt16[np.ndarray, "side side 3"]:
    """Returns the SDR colour for each point of a grid of HDR colours, with red varying fastest."""
    levels = np.linspace(0, 65535, _HALD_LEVEL**2).round().astype(np.uint16)
    blue, green, red = np.meshgrid(levels, levels, levels, indexing="ij")
    grid = np.stack([red, green, blue], axis=-1).reshape(_HALD_LEVEL**3, _HALD_LEVEL**3, 3)
    return to_sdr(grid, transfer, primaries).astype(np.uint16) * 257
