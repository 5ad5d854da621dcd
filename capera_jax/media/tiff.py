"""Reads the TIFFs that Pillow misreads or refuses: thermal, multispectral, raw and huge ones."""

import itertools
import logging
import math
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import tifffile
from jaxtyping import Shaped
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from capera_jax.media.containers import UnreadableMedia, check_resolution
from capera_jax.media.raw import read_raw
from capera_jax.media.reduction import LARGE_PIXELS, reduction
from capera_jax.media.tone_mapping import to_8_bits

log = logging.getLogger(__name__)
# tifffile logs each oddity of a file's tags, and then either reads the file or raises.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)

_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_RAW_TAGS = (28672, 33422)  # Sony's type of raw file, and the pattern of a colour filter array.
_BUFFER_BYTES = 16 << 20


def read_unusual(file: BinaryIO, name: str, full_size: bool = False) -> Image.Image | None:
    """Returns the first page in 8 bits, or None for an ordinary picture that Pillow can read."""
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        page: Any = tiff.pages.first
        if _is_raw(page):
            return read_raw(file, _is_whole(page), full_size)
        check_resolution(page.imagewidth, page.imagelength, is_reduced=True)
        if (pages := sum(other.shape == page.shape for other in tiff.pages)) > 1:
            log.warning("%s has %d pages, and only the first is read.", name, pages)
        is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
        is_rgb = page.photometric == PHOTOMETRIC.RGB or is_jpeg  # Its decoder gives RGB.
        is_plain = page.bitspersample <= 8 and page.samplesperpixel <= (2 if is_grey else 4)
        is_reducible = _is_large(page) and page.bitspersample == 8
        if (is_plain and not is_reducible) or not (is_grey or is_rgb):
            return None
        image = _to_image(page, is_rgb, full_size)
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
        image.info["icc_profile"] = page.iccprofile
        return image


def _is_raw(first: Any) -> bool:
    """Returns whether it holds a sensor's mosaic, which may lie below a first page's thumbnail."""
    if first.is_reduced and first.subifds:  # This holds even if the rest has been cut off.
        return True
    for page in (first, *(first.pages or ())):
        is_mosaic = page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
        if is_mosaic or (page is not first and any(tag in page.tags for tag in _RAW_TAGS)):
            return True
    return False


def _is_whole(first: Any) -> bool:
    """Returns whether the file reaches the end of every strip and tile in and below a page."""
    pages, size = (first, *(first.pages or ())), first.parent.filehandle.size
    pieces = (zip(page.dataoffsets, page.databytecounts, strict=False) for page in pages)
    return all(start + length <= size for start, length in itertools.chain(*pieces))


def _is_large(page: Any) -> bool:
    return page.imagewidth * page.imagelength > LARGE_PIXELS


def _samples(page: Any, full_size: bool) -> Shaped[np.ndarray, "height width bands"]:
    """Returns all samples, or of a large page those of every few rows and columns."""
    planes, _, height, width, bands = page.shaped
    if _is_large(page):
        step = reduction(width, height, full_size)
        step = step if full_size else max(step // 2, 1)  # Twice the pixels, as none are averaged.
        kept_sides = math.ceil(height / step), math.ceil(width / step)
        samples = np.zeros((planes, *kept_sides, bands), page.dtype)
        for piece, plane, y, x in _pieces(page, step):
            kept = piece[-y % step : height - y : step, -x % step : width - x : step]
            top, left = math.ceil(y / step), math.ceil(x / step)
            samples[plane, top : top + kept.shape[0], left : left + kept.shape[1]] = kept
    else:
        samples = page.asarray().reshape(planes, height, width, bands)
    return np.moveaxis(samples, 0, 2).reshape(*samples.shape[1:3], -1)


def _pieces(
    page: Any, step: int
) -> Iterator[tuple[Shaped[np.ndarray, "height width bands"], int, int, int]]:
    """Yields strips or tiles, each with its plane and its corner's row and column."""
    planes, _, height, width, bands = page.shaped
    if page.is_final:  # It is not compressed, and may be a single strip.
        stored = page.dtype.newbyteorder(page.parent.byteorder)
        for plane, y in itertools.product(range(planes), range(0, height, step)):
            before = (plane * height + y) * width * bands * stored.itemsize
            page.parent.filehandle.seek(page.dataoffsets[0] + before)
            row = page.parent.filehandle.read(width * bands * stored.itemsize)
            yield np.frombuffer(row, stored).reshape(1, width, bands), plane, y, 0
        return
    if page.is_tiled:
        check_resolution(page.tilewidth, page.tilelength)
    else:
        check_resolution(width, page.rowsperstrip)
    for piece, (plane, _, y, x, _), _ in page.segments(maxworkers=1, buffersize=_BUFFER_BYTES):
        if piece is not None:  # A map leaves its empty tiles out.
            yield piece[0], plane, y, x


def _to_image(page: Any, is_rgb: bool, full_size: bool) -> Image.Image:
    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHA
    bands = 3 if is_rgb else page.samplesperpixel - has_alpha
    if bands not in (1, 3):
        raise UnreadableMedia(
            f"it has {bands} bands, and does not say which are red, green and blue; choose three, "
            "or one, as in `gdal_translate -b 3 -b 2 -b 1`"
        )
    if not (page.is_final or _is_whole(page)):  # tifffile may fill in what it cannot decompress.
        raise UnreadableMedia("the photo is cut off; copy it again")
    samples = _samples(page, full_size)
    pixels = samples[..., :bands]
    valid = np.isfinite(pixels).all(axis=-1)
    if has_alpha:
        valid &= samples[..., -1] > 0
    if no_data := page.tags.valueof("GDAL_NODATA"):  # It is text, so it may be rounded.
        valid &= ~np.isclose(pixels, np.float64(no_data), rtol=1e-5, atol=0).all(axis=-1)
    levels = to_8_bits(pixels, valid)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        levels = 255 - levels
    return Image.fromarray(levels if bands == 3 else levels[..., 0])
