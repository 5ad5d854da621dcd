"""Saves a frame or a photo as a JPEG in sRGB that holds nothing but its pixels."""

import contextlib
import io
from pathlib import Path

from PIL import ExifTags, Image, ImageCms

from capera_jax.media.pictures import Picture
from capera_jax.media.tracks import Place
from capera_jax.media.video import Video

_LONGEST_JPEG_SIDE = 65_500
_QUALITY = 93


def still(
    source: Path, time: float, longest_side: int | None = None, place: Place | None = None
) -> bytes:
    """Returns a JPEG of the frame on screen at a time, whose only tag is `place`, if given.

    It has the footage's full size, up to `longest_side` and to `reduction.FULL_SIZE_PIXELS`.
    """
    most = min(longest_side or _LONGEST_JPEG_SIDE, _LONGEST_JPEG_SIDE)
    with Video(source, full_size=not longest_side) as video:
        image = video.read(time, lambda picture: _whole(picture, most))
    if longest_side and not video.duration and max(image.size) < most:  # It may be reduced.
        with Video(source, full_size=True) as video:
            image = video.read(time, lambda picture: _whole(picture, most))
    _convert_to_srgb(image)
    image.info.clear()  # Pillow would save a comment from there.
    file = io.BytesIO()
    image.save(file, "JPEG", quality=_QUALITY, subsampling=0, exif=_gps(place) if place else b"")
    return file.getvalue()


def _whole(picture: Picture, longest_side: int) -> Image.Image:
    """Returns the upright picture in RGB, with no side longer than this."""
    frame, scaler = picture.frame, picture.scaler
    sides = scaler.sides(frame)
    scale = min(longest_side / max(sides), 1)
    width, height = (max(round(side * scale), 1) for side in sides)
    if isinstance(frame, Image.Image):
        return frame.resize((width, height), reducing_gap=3) if scale < 1 else frame
    stored = (height, width) if scaler.orientation.transpose else (width, height)
    return Image.fromarray(scaler.resized(frame, *stored, "bicubic"))


def _convert_to_srgb(image: Image.Image) -> None:
    """Applies the photo's colour profile. One that is damaged, or not for RGB, is ignored."""
    if profile := image.info.get("icc_profile"):
        with contextlib.suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, inPlace=True)


def _gps(place: Place) -> bytes:
    """Returns EXIF that holds only a position."""

    def sexagesimal(angle: float) -> tuple[float, float, float]:
        minutes, seconds = divmod(round(abs(angle) * 3600, 4), 60)
        return *divmod(minutes, 60), round(seconds, 4)

    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {
        ExifTags.GPS.GPSVersionID: b"\2\3\0\0",
        ExifTags.GPS.GPSLatitudeRef: "S" if place.latitude < 0 else "N",
        ExifTags.GPS.GPSLatitude: sexagesimal(place.latitude),
        ExifTags.GPS.GPSLongitudeRef: "W" if place.longitude < 0 else "E",
        ExifTags.GPS.GPSLongitude: sexagesimal(place.longitude),
    }
    return exif.tobytes()
