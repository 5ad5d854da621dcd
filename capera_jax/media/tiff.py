"""Reads TIFFs from thermal, multispectral and mapping cameras, which Pillow misreads or refuses."""

import logging
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from capera_jax.media.containers import UnreadableMedia, check_resolution
from capera_jax.media.tone_mapping import to_8_bits

log = logging.getLogger(__name__)
# tifffile logs each oddity of a file's tags, and then either reads the file or raises.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)

_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def read_sensor_image(file: BinaryIO, name: str) -> Image.Image | None:
    """Returns the first page in 8 bits, or None for an ordinary picture that Pillow can read."""
    with tifffile.TiffFile(file) as tiff:
        page: Any = tiff.pages.first
        check_resolution(page.imagewidth, page.imagelength)
        if (pages := sum(other.shape == page.shape for other in tiff.pages)) > 1:
            log.warning("%s has %d pages, and only the first is read.", name, pages)
        is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        is_rgb = page.photometric == PHOTOMETRIC.RGB
        if page.bitspersample <= 8 and page.samplesperpixel <= (2 if is_grey else 4):
            return None
        if not (is_grey or is_rgb):
            return None
        image = _to_image(page, is_rgb)
        image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
        return image


def _to_image(page: Any, is_rgb: bool) -> Image.Image:
    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] in _ALPHA
    bands = 3 if is_rgb else page.samplesperpixel - has_alpha
    if bands not in (1, 3):
        raise UnreadableMedia(
            f"it has {bands} bands, and does not say which are red, green and blue; choose three, "
            "or one, as in `gdal_translate -b 3 -b 2 -b 1`"
        )
    samples = page.asarray()
    samples = np.moveaxis(samples, page.axes.index("S"), -1) if "S" in page.axes else samples
    samples = samples.reshape(page.imagelength, page.imagewidth, -1)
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
