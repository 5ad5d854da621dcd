"""Reads a camera's raw photo, by the preview inside it, with LibRaw."""

import contextlib
from typing import Any, BinaryIO

from PIL import ExifTags, Image

from capera_jax.media.containers import TIFF_STARTS, UnreadableMedia, check_resolution
from capera_jax.media.jpeg.reading import read_jpeg

# These raw formats say what they are, at some offset. Most others look like any TIFF.
_CR3_OR_IIQ = ((4, (b"ftypcrx ",)), (8, (b"IIII", b"MMMM")))
_WITH_PREVIEW = (
    (0, (b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"FUJIFILMCCD-RAW", b"\0MRM", b"FOVb")),
    (6, (b"HEAPCCDR",)),
    (8, (b"CR\2\0",)),
)
_LEAST_PREVIEW = 640  # A picture with no side of so many pixels is only a thumbnail.
_FULL_PREVIEW = 0.9  # A preview of full size has this share of the sensor, which has a margin.
_EXIF_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # In the order of LibRaw's `flip`.
_TRANSPOSES = 4  # This bit of `flip` says that the camera was held on its side.


def read_by_signature(file: BinaryIO, head: bytes, full_size: bool = False) -> Image.Image | None:
    """Reads a raw photo, or returns None if the file's first 16 bytes do not show it to be one."""
    # A cut CR3 or IIQ is noticed elsewhere. One of the others has a preview, unless it is cut off.
    for formats, is_whole in ((_CR3_OR_IIQ, True), (_WITH_PREVIEW, False)):
        if any(head.startswith(signatures, offset) for offset, signatures in formats):
            return read_raw(file, is_whole, full_size)
    return None


def read_raw(file: BinaryIO, is_whole: bool, full_size: bool = False) -> Image.Image:
    """Returns the largest preview with its orientation, or without one the developed photo.

    Only a file that `is_whole` is developed, since LibRaw makes a picture even of missing data.
    At `full_size`, so is one whose preview is smaller than the photo.
    """
    import rawpy  # The offline bundle lacks it.

    # LibRaw reads little of a file that it opens itself, but needs its name to be valid Unicode.
    path = getattr(file, "name", None)
    file.seek(0)
    try:
        with rawpy.imread(path if isinstance(path, str) and path.isprintable() else file) as raw:
            preview = _preview(raw, file, full_size)
            sensor_side = max(raw.sizes.width, raw.sizes.height)
            if full_size and preview and max(preview.size) < _FULL_PREVIEW * sensor_side:
                with contextlib.suppress(rawpy.LibRawError):  # The preview is then all there is.
                    return _develop(raw, full_size)
            if picture := preview or (is_whole and _develop(raw, full_size)):
                return picture
        cause = "the raw photo has no usable preview, and is cut off or damaged"
    except rawpy.LibRawError:
        cause = "the raw photo is cut off or damaged, or of a kind that LibRaw cannot read"
    raise UnreadableMedia(f"{cause}; copy it again, or export it as a JPEG")


def _preview(raw: Any, file: BinaryIO, full_size: bool) -> Image.Image | None:
    import rawpy

    try:
        found = raw.extract_thumb()
    except (rawpy.LibRawNonFatalError, NotImplementedError):  # It has none, or one in HEVC.
        return None
    preview: Image.Image | None
    if found.format == rawpy.ThumbFormat.JPEG:
        preview = read_jpeg(found.data, full_size)
    else:
        preview = _read_bitmap(file, found.data.shape[:2])
    if not preview or max(preview.size) < _LEAST_PREVIEW:
        return None
    sensor = raw.sizes
    is_turned = (preview.height > preview.width) != (sensor.height > sensor.width)
    flip = 0 if is_turned and sensor.flip & _TRANSPOSES else sensor.flip  # Some are upright.
    preview.getexif()[ExifTags.Base.Orientation] = _EXIF_ORIENTATIONS[flip & 7]
    return preview


def _read_bitmap(file: BinaryIO, shape: tuple[int, int]) -> Image.Image | None:
    """Reads the TIFF page that LibRaw chose. Its own array overruns if the file is damaged."""
    import tifffile

    check_resolution(shape[1], shape[0])
    file.seek(0)
    if file.read(4) not in TIFF_STARTS:
        return None
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        first: Any = tiff.pages.first
        for page in (*tiff.pages, *(first.pages or ())):
            if page.shape in (shape, (*shape, 3)) and page.dtype.kind == "u":
                levels = page.asarray() >> page.bitspersample - 8
                return Image.fromarray(levels.astype("u1"))
    return None


def _develop(raw: Any, full_size: bool) -> Image.Image:
    check_resolution(raw.sizes.raw_width, raw.sizes.raw_height)
    return Image.fromarray(raw.postprocess(half_size=not full_size, use_camera_wb=True).squeeze())
