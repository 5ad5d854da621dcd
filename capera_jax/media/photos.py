"""Opens a photo or an animation, as cameras and phones save them."""

import contextlib
import io
import itertools
import re
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pi_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from capera_jax.media.containers import MAX_PIXELS, UnreadableMedia, check_resolution
from capera_jax.media.tone_mapping import to_8_bits

FORMATS = ("AVIF", "BMP", "HEIF", "JPEG", "PNG", "TIFF", "WEBP")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_STREAM_HEAD_BYTES = 16 << 20  # Enough for three frames of 4K.

if "HEIF" not in Image.OPEN:  # A program may have registered pillow-heif, which also writes.
    pi_heif.register_heif_opener()


def open_picture(file: BinaryIO, name: str) -> Image.Image | None:
    """A photo or an animation, or None if the file is neither. `upright` gives its pixels."""
    file.seek(0)
    is_tiff = file.read(4) in _TIFF_STARTS
    with decoding():
        file.seek(0)
        if is_tiff:
            from capera_jax.media import tiff  # Only now, since tifffile imports imagecodecs.

            if image := tiff.read_measurements(file, name):
                return image
        try:
            with warnings.catch_warnings(action="ignore"):  # Of its size, or of broken tags.
                image = Image.open(file, formats=FORMATS)
        except UnidentifiedImageError:
            return None
        check_resolution(*image.size)
        if image.format == "JPEG" and "mp" not in image.info and _is_stream(file, image.size):
            return None
        if image.format == "PNG" and ";16" in str(image.tile) and not is_animated(image):
            return _deep_png(file, image)
        image.draft(None, (1024, 1024))  # A large JPEG decodes several times faster.
        return image


def is_animated(image: Image.Image) -> bool:
    """The further pictures of a JPEG, a TIFF or a HEIC are previews, pages or a burst."""
    return image.format in ("AVIF", "PNG", "WEBP") and getattr(image, "is_animated", False)


def upright(image: Image.Image) -> Image.Image:
    """In RGB, and turned as its EXIF says."""
    with decoding():
        image.load()
        if is_animated(image):
            image = image.copy()  # The next frame is drawn over this one.
        ImageOps.exif_transpose(image, in_place=True)
        return image.convert("RGB")


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """Explains a decoder's failure."""
    try:
        yield
    except UnreadableMedia:
        raise
    except Image.DecompressionBombError:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise UnreadableMedia(f"over the limit of {limit}; scale it down") from None
    except Exception as error:  # Between them, the libraries raise nearly every type.
        if _lacks_codec(error):
            raise UnreadableMedia(
                "reading this photo needs the package imagecodecs, which is missing or does not "
                "load; install it with `pip install imagecodecs`"
            ) from None
        cause = " ".join(str(error).split())
        raise UnreadableMedia(f"the photo is cut off or damaged ({cause})") from None


def _lacks_codec(error: Exception) -> bool:
    """Returns whether a decoder failed only because imagecodecs is not there.

    tifffile either names that package, or fails to import the module that would stand in for it.
    """
    if not (isinstance(error, ImportError) or "imagecodecs" in str(error)):
        return False
    try:
        import imagecodecs  # noqa: F401
    except ImportError:
        return True
    return False


def _is_stream(file: BinaryIO, size: tuple[int, int]) -> bool:
    """Motion JPEG is one JPEG after another. A photo may hold a preview, or one copy of itself."""
    file.seek(0)
    head = file.read(_STREAM_HEAD_BYTES)
    starts = itertools.islice(re.finditer(b"\xff\xd8\xff", head), 1, 16)
    return sum(_jpeg_size(head[start.start() :]) == size for start in starts) >= 2


def _jpeg_size(content: bytes) -> tuple[int, int] | None:
    with contextlib.suppress(OSError), warnings.catch_warnings(action="ignore"):
        return Image.open(io.BytesIO(content), formats=["JPEG"]).size
    return None


def _deep_png(file: BinaryIO, opened: Image.Image) -> Image.Image:
    """Pillow would keep only the upper 8 of its 16 bits, or clip them to white."""
    import imagecodecs

    file.seek(0)
    samples: Any = np.atleast_3d(imagecodecs.png_decode(file.read()))
    pixels = samples[..., : 3 if samples.shape[-1] >= 3 else 1]
    levels = to_8_bits(pixels, np.ones(pixels.shape[:2], bool))
    image = Image.fromarray(levels if levels.shape[-1] == 3 else levels[..., 0])
    image.getexif().update(opened.getexif())
    return image
