"""Turns decoded frames into what H.264 players take: upright 8-bit 4:2:0 in BT.709."""

import functools
import tempfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from jaxtyping import UInt8

from capera_jax.media.lenses import plane_rows
from capera_jax.media.pictures import Picture, replace_odd_tags
from capera_jax.media.tone_mapping import is_hdr, to_sdr

Planes = list[UInt8[np.ndarray, "rows columns"]]  # They are Y, Cb and Cr.

_CUBE_LEVELS = 49  # The table of colours has this many levels for each channel.
_HDR_LAYOUT = "gbrp16le"  # The filter is three times as fast in this as in other deep layouts.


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
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        with tempfile.TemporaryDirectory() as folder:  # The filter takes its table only as a file.
            (table := Path(folder, "sdr.cube")).write_bytes(_cube(transfer, primaries))
            graph.link_nodes(
                graph.add_buffer(None, width, height, _HDR_LAYOUT, time_base=Fraction(1)),
                graph.add("lut3d", file=str(table)),
                graph.add("buffersink"),
            ).configure()

    def __call__(self, signal: av.VideoFrame) -> av.VideoFrame:
        self._graph.vpush(signal)
        return self._graph.vpull()


@functools.cache
def _cube(transfer: int, primaries: int) -> bytes:
    """Returns a .cube file of the SDR colours of a grid of HDR ones, with red varying fastest."""
    levels = np.linspace(0, 65535, _CUBE_LEVELS).round().astype(np.uint16)
    blue, green, red = np.meshgrid(levels, levels, levels, indexing="ij")
    colours = to_sdr(np.stack([red, green, blue], axis=-1).reshape(-1, 1, 3), transfer, primaries)
    words = np.array([f"{level / 255:.4f} " for level in range(256)], bytes)[colours[:, 0]]
    lines = np.column_stack([words.view(np.uint8), np.full(len(words), ord("\n"), np.uint8)])
    return b"LUT_3D_SIZE %d\n%s" % (_CUBE_LEVELS, lines.tobytes())
