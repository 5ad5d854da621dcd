"""Decodes a JPEG at a reduced size, and tells a missing end marker from a missing picture."""

import io

import av
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from capera_jax.media.containers import UnreadableMedia, check_resolution
from capera_jax.media.jpeg.block_means import read_block_means
from capera_jax.media.jpeg.header import AnySizeJpeg
from capera_jax.media.jpeg.scans import END, RESTART, Scan, find_scans, mcu_grid
from capera_jax.media.reduction import FULL_SIZE_PIXELS, LARGE_PIXELS, reduction

_CUT_OFF = "the photo is cut off or damaged (part of the picture is missing); copy it again"
_ZERO_FILL = bytes(64)  # A copy that failed leaves zeros in place of the rest of the file.
_LAST_ZEROS = 4  # The coded data itself may end in so many zero bytes.
_GREY = (128, (128, 128, 128))
_MOST_FOR_FFMPEG = 250_000_000  # It refuses a picture of many more pixels.


def read_jpeg(content: bytes, full_size: bool = False) -> Image.Image:
    """Returns the picture as it is stored, with its EXIF. Any data may follow it."""
    header = AnySizeJpeg(io.BytesIO(content))
    check_resolution(*header.size, is_reduced=True)
    scans, has_every_scan = find_scans(content, header)
    if not scans:
        raise UnreadableMedia(_CUT_OFF)
    last = scans[-1]
    if not content.startswith(END, last.end):
        content = _without_zero_fill(content, last) + END
        if not (has_every_scan and _has_every_block(content, header, last)):
            raise UnreadableMedia(_CUT_OFF)
        return _decode(content, scans, full_size)
    picture = _decode(content, scans, full_size)
    # An end marker may also follow a cut. libjpeg then paints the rest grey, and says nothing.
    is_suspect = not has_every_scan or (len(scans) == 1 and picture.getpixel((-1, -1)) in _GREY)
    if is_suspect and _has_every_block(content[: last.end] + END, header, last) is False:
        raise UnreadableMedia(_CUT_OFF)
    return picture


def _decode(content: bytes, scans: list[Scan], full_size: bool) -> Image.Image:
    image = AnySizeJpeg(io.BytesIO(content))
    is_ycbcr = image.mode == "RGB" and image.info.get("adobe_transform") != 0
    is_huffman = bool(scans[0].components[0].dc_table.symbols)
    is_large = image.width * image.height > (FULL_SIZE_PIXELS if full_size else LARGE_PIXELS)
    if is_large and "progressive" in image.info and is_huffman and (is_ycbcr or image.mode == "L"):
        means = read_block_means(content, image, scans)
        means.getexif().update(image.getexif())
        return means
    if len(scans) > 1 and is_large:  # libjpeg then holds every coefficient.
        check_resolution(*image.size)
    factor = reduction(*image.size, full_size)
    if full_size:  # libjpeg divides only by powers of two, and would round the factor down.
        factor = 1 << (factor - 1).bit_length()
    image.draft(None, (image.width // factor, image.height // factor))
    image.load()
    return image


def _without_zero_fill(content: bytes, last: Scan) -> bytes:
    """Returns all up to the end of the last scan, without zeros that would decode as picture."""
    # Zeros repeat each table's first code. If that ends a block, they can be a flat area,
    # except in a progressive scan of details, which has one code for a whole run of flat blocks.
    first_symbols = b"".join(one.ac_table.symbols[:1] or b"\1" for one in last.components)
    may_be_flat = 0 in last.coefficients and not (1 in last.coefficients and any(first_symbols))
    fill = -1 if may_be_flat else content.find(_ZERO_FILL, last.start, last.end)
    kept = content[: last.end if fill < 0 else fill + _LAST_ZEROS]
    return kept[: len(kept.rstrip(b"\0")) + _LAST_ZEROS]


def _has_every_block(content: bytes, header: JpegImageFile, last: Scan) -> bool | None:
    """Returns whether the scans' data lasts to the picture's end, or None if that cannot be told.

    It decodes with FFmpeg, which unlike libjpeg can be told to fail where the data runs out.
    """
    if last.restart_interval:  # FFmpeg misses a cut that falls between two intervals.
        rows, columns, _ = mcu_grid(header, last)
        intervals = len(RESTART.findall(content, last.start)) + 1
        if intervals * last.restart_interval < rows * columns:
            return False
    if header.width * header.height > _MOST_FOR_FFMPEG:
        return None
    decoder = av.CodecContext.create("mjpeg", "r")
    decoder.options = {"err_detect": "explode", "lowres": "3"}
    try:
        decoder.decode(av.Packet(content))
    except av.InvalidDataError:
        return False
    except av.FFmpegError:  # It lacks some rare codings and samplings.
        return None
    return True
