"""Opens a photo or an animation, as cameras and phones save them."""

import contextlib
import io
import itertools
import re
import struct
import warnings
from collections.abc import Iterator
from typing import BinaryIO

import pi_heif
from PIL import Image, ImageFile, ImageOps

from capera_jax.media import heif, png, raw
from capera_jax.media.containers import MAX_PIXELS, TIFF_STARTS, UnreadableMedia, check_resolution
from capera_jax.media.jpeg.header import AnySizeJpeg
from capera_jax.media.jpeg.reading import read_jpeg

FORMATS = ("AVIF", "BMP", "HEIF", "JPEG", "PNG", "TIFF", "WEBP")
_STREAM_HEAD_BYTES = 16 << 20  # This is enough for three frames of 4K.

if "HEIF" not in Image.OPEN:  # A program may have registered pillow-heif, which also writes.
    pi_heif.register_heif_opener()


def open_picture(file: BinaryIO, name: str, full_size: bool = False) -> Image.Image | None:
    """Opens a photo or an animation, or returns None. Call `upright` to get its pixels.

    Unless it is opened `full_size`, a large photo comes scaled down and a raw one as its preview.
    """
    file.seek(0)
    head = file.read(16)
    with decoding():
        if preview := raw.read_by_signature(file, head, full_size):
            return preview
        if head.startswith(TIFF_STARTS):
            from capera_jax.media import tiff  # It imports imagecodecs, which is slow.

            if unusual := tiff.read_unusual(file, name, full_size):
                return unusual
        if not (image := identify(file)):
            return None
        if image.format == "JPEG":
            if "mp" not in image.info and _is_motion_jpeg(file, image.size):
                return None
            file.seek(0)
            return read_jpeg(file.read(), full_size)
        is_heif = image.format in ("AVIF", "HEIF") and not is_animated(image)
        if is_heif and (tiled := heif.read_by_tiles(file, full_size)):
            return tiled
        check_resolution(*image.size)
        if image.format == "PNG" and ";16" in str(image.tile) and not is_animated(image):
            return png.read_16_bits(file, image, full_size)
        return image


def identify(file: BinaryIO) -> ImageFile.ImageFile | None:
    """Reads a picture's header, or returns None if it is in none of `FORMATS`.

    `Image.open` does the same, but refuses large photos by a limit that the whole process shares.
    """
    Image.init()
    file.seek(0)
    head = file.read(16)
    for name in FORMATS:
        open_format, accepts = Image.OPEN[name]
        if accepts and accepts(head) is True:
            file.seek(0)
            with (
                contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error),
                warnings.catch_warnings(action="ignore"),  # Pillow warns of bad tags.
            ):
                return AnySizeJpeg(file) if name == "JPEG" else open_format(file, "")
    return None


def is_animated(image: Image.Image) -> bool:
    """Returns whether it is an animation. A JPEG, TIFF or HEIC has only previews or pages."""
    return image.format in ("AVIF", "PNG", "WEBP") and getattr(image, "is_animated", False)


def upright(image: Image.Image) -> Image.Image:
    """Returns the image in RGB, rotated as its EXIF orientation says."""
    with decoding():
        image.load()
        if is_animated(image):
            image = image.copy()  # The next frame is drawn over this one.
        ImageOps.exif_transpose(image, in_place=True)
        return image.convert("RGB")


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """Turns any failure of an image decoder into an `UnreadableMedia` that explains it."""
    try:
        yield
    except UnreadableMedia:
        raise
    except Image.DecompressionBombError:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise UnreadableMedia(f"over the limit of {limit}; scale it down") from None
    except Exception as error:  # Between them, the libraries raise nearly every type.
        if package := _missing_package(error):
            raise UnreadableMedia(
                f"reading this photo needs the package {package}, which is missing or does not "
                f"load; install it with `pip install {package}`"
            ) from None
        cause = " ".join(str(error).split())
        raise UnreadableMedia(f"the photo is cut off or damaged ({cause})") from None


def _missing_package(error: Exception) -> str | None:
    """Returns the package for want of which a decoder failed, if that is the cause.

    tifffile either names imagecodecs, or fails to import the module that would stand in for it.
    """
    if isinstance(error, ImportError) and "rawpy" in str(error):
        return "rawpy"
    if isinstance(error, ImportError) or "imagecodecs" in str(error):
        try:
            import imagecodecs  # noqa: F401
        except ImportError:
            return "imagecodecs"
    return None


def _is_motion_jpeg(file: BinaryIO, size: tuple[int, int]) -> bool:
    """Returns whether three JPEGs of one size follow. A photo may hold one copy of itself."""
    file.seek(0)
    head = file.read(_STREAM_HEAD_BYTES)
    starts = itertools.islice(re.finditer(b"\xff\xd8\xff", head), 1, 16)
    return sum(_jpeg_size(head[start.start() :]) == size for start in starts) >= 2


def _jpeg_size(content: bytes) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        if image := identify(io.BytesIO(content)):
            return image.size
    return None
