"""Decodes a HEIC or an AVIF tile by tile, if it is too large to hold whole or is HDR.

libheif and libavif, as Python has them, give only the whole picture and only as SDR. FFmpeg decodes
the tiles, but PyAV does not say where they go, so they are put together here.
"""

import itertools
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import av
from av.video.reformatter import ColorRange
from PIL import Image

from capera_jax.media.boxes import boxes
from capera_jax.media.containers import UnreadableMedia, check_resolution
from capera_jax.media.heif_items import Items, Properties
from capera_jax.media.pictures import Scaler
from capera_jax.media.reduction import LARGE_PIXELS, reduction
from capera_jax.media.tone_mapping import is_hdr

_DECODERS = {b"hvcC": "hevc", b"av1C": "libdav1d"}  # By the property that configures them.
_DAMAGED = "the photo is cut off or damaged (a tile cannot be decoded)"


def read_by_tiles(file: BinaryIO, full_size: bool = False) -> Image.Image | None:
    """Returns the upright picture in SDR, or None if it is one for the usual decoder."""
    if not (meta := next((box for box in boxes(file) if box.type == b"meta"), None)):
        return None
    items = Items(file, meta)
    own, tiles = items.properties[items.primary], items.sources[items.primary] or [items.primary]
    of_tile = items.properties[tiles[0]]
    if not (_DECODERS.keys() & of_tile.keys() and b"ispe" in own and b"ispe" in of_tile):
        return None
    (width, height), (tile_width, tile_height) = _size(own), _size(of_tile)
    colours = _colour_tags(own) or _colour_tags(of_tile)
    is_grid = len(range(0, width, tile_width)) * len(range(0, height, tile_height)) == len(tiles)
    if not (is_grid and (width * height > LARGE_PIXELS or is_hdr(colours.get("color_trc", 0)))):
        return None
    check_resolution(width, height, is_reduced=True)
    check_resolution(tile_width, tile_height)

    factor, scaler = reduction(width, height, full_size), Scaler()
    canvas = Image.new("RGB", (width // factor, height // factor))
    corners = itertools.product(range(0, height, tile_height), range(0, width, tile_width))
    for (y, x), frame in zip(corners, _decode(items, tiles), strict=True):
        for tag, value in colours.items():
            setattr(frame, tag, value)
        left, top = x // factor, y // factor
        sides = (x + tile_width) // factor - left, (y + tile_height) // factor - top
        if min(sides):
            canvas.paste(Image.fromarray(scaler.resized(frame, *sides, "area")), (left, top))
    upright = _transform(canvas, own, factor)
    if not min(upright.size):
        raise UnreadableMedia("the photo is damaged (its header leaves no picture)")
    if not is_hdr(colours.get("color_trc", 0)):
        upright.info["icc_profile"] = (of_tile | own).get(b"prof", b"")[4:]
    return upright


def _size(properties: Properties) -> tuple[int, int]:
    return struct.unpack_from(">4xII", properties[b"ispe"])


def _colour_tags(properties: Properties) -> dict[str, int]:
    """Returns the container's tags under a frame's names for them. They overrule the codec's."""
    if b"nclx" not in properties:
        return {}
    primaries, transfer, matrix, full_range = struct.unpack_from(">4xHHHB", properties[b"nclx"])
    tags = {"color_primaries": primaries, "color_trc": transfer, "colorspace": matrix}
    # Sony marks full-range tiles as limited here, so for that the codec's own flag counts.
    return tags | ({"color_range": ColorRange.JPEG} if full_range & 0x80 else {})


def _decode(items: Items, tiles: list[int]) -> Iterator[av.VideoFrame]:
    for tile in tiles:
        properties = items.properties[tile]
        if not (kind := next((kind for kind in _DECODERS if kind in properties), None)):
            raise UnreadableMedia(_DAMAGED)
        decoder: Any = av.CodecContext.create(_DECODERS[kind], "r")
        decoder.extradata, decoder.thread_count = properties[kind], 1
        width, height = _size(properties)
        check_resolution(width, height)
        decoder.options = {"max_pixels": str((width + 256) * (height + 256))}  # With its padding.
        try:
            frames = [*decoder.decode(av.Packet(items.data(tile))), *decoder.decode(None)]
        except av.FFmpegError:
            frames = []
        if not frames or frames[0].is_corrupt:
            raise UnreadableMedia(_DAMAGED)
        yield frames[0]


def _transform(image: Image.Image, properties: Properties, factor: int) -> Image.Image:
    """Crops, turns and mirrors the picture. In these formats EXIF's orientation does not count."""
    for kind, content in properties.items():
        if kind == b"clap":
            numbers = struct.unpack_from(">IIIIiIiI", content)
            fractions = zip(numbers[::2], numbers[1::2], strict=True)
            width, height, right, down = (above / below / factor for above, below in fractions)
            left, top = (image.width - width) / 2 + right, (image.height - height) / 2 + down
            corner = min(left + width, image.width), min(top + height, image.height)
            image = image.crop((max(left, 0), max(top, 0), *corner))
        elif kind == b"irot":
            image = image.rotate(90 * (content[0] & 3), expand=True)
        elif kind == b"imir":
            flips = Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.FLIP_LEFT_RIGHT
            image = image.transpose(flips[content[0] & 1])
    return image
