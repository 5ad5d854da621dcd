"""A still is the whole upright picture in sRGB, with nothing else of its source."""

import io
import struct
from fractions import Fraction

import numpy as np
import pytest
import tifffile
from imagecodecs import png_encode
from PIL import ExifTags, Image, ImageCms

from capera_jax.errors import MediaError
from capera_jax.media import heif, reduction, tiff
from capera_jax.media.jpeg import reading
from capera_jax.media.transcoding import still
from tests.media.test_cameras import anamorphic
from tests.support.footage import encode, number_of, picture, saved
from tests.support.photo_files import as_tile, heic, raw_photo
from tests.support.sent import pixels_of

SCENE = picture(77, 384, 256)


@pytest.fixture
def still_of(tmp_path):
    def make(media, time=0, **options):
        (tmp_path / "source").write_bytes(media)
        return still(tmp_path / "source", time, **options)

    return make


def assert_shows(jpeg, number, width, height):
    pixels = pixels_of(jpeg)
    assert (number_of(pixels), pixels.shape) == (number, (height, width, 3))


def test_it_is_the_frame_on_screen_at_the_time(still_of):
    media = encode(30, codec="libx265", pixels="yuv420p10le")
    for time, number in ((0, 0), (1.7, 17), (1.79, 17), (99, 29)):
        assert_shows(still_of(media, time), number, 64, 64)


def test_a_frame_is_upright_and_undistorted_at_any_size(still_of):
    media = anamorphic([picture(5, 192, 96)] * 3, Fraction(2), turns=1)
    assert_shows(still_of(media), 5, 192, 96)
    assert_shows(still_of(media, longest_side=100), 5, 100, 50)
    assert_shows(still_of(media, longest_side=1000), 5, 192, 96)


def as_tiff():
    tifffile.imwrite(file := io.BytesIO(), SCENE, tile=(64, 64))
    return file.getvalue()


def as_heic():
    tiles = [as_tile(SCENE[y : y + 128, x : x + 128]) for y in (0, 128) for x in (0, 128, 256)]
    return heic(tiles, [[0, 1, 2], [3, 4, 5]], (384, 256))


PHOTOS = {
    "JPEG": lambda: saved(Image.fromarray(SCENE), "JPEG"),
    "progressive": lambda: saved(Image.fromarray(SCENE), "JPEG", progressive=True),
    "16-bit PNG": lambda: png_encode(SCENE.astype(np.uint16, order="C") * 257),
    "TIFF": as_tiff,
    "HEIC": as_heic,
}


@pytest.fixture
def all_are_large(monkeypatch):
    for module in (heif, tiff, reading):
        monkeypatch.setattr(module, "LARGE_PIXELS", 0)
    monkeypatch.setattr(reduction, "_LEAST_SIDE", 40)


@pytest.mark.parametrize("kind", PHOTOS)
def test_a_large_photo_keeps_its_full_size(kind, still_of, all_are_large):
    media = PHOTOS[kind]()
    assert_shows(still_of(media), 77, 384, 256)
    assert_shows(still_of(media, longest_side=300), 77, 300, 200)


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "HEIC"])
def test_a_photo_beyond_the_limit_is_scaled_down(kind, still_of, all_are_large, monkeypatch):
    monkeypatch.setattr(reduction, "FULL_SIZE_PIXELS", 384 * 256 - 1)
    assert_shows(still_of(PHOTOS[kind]()), 77, 192, 128)


@pytest.mark.parametrize(("width", "number"), [(720, 1), (1170, 2)])
def test_a_raw_photo_is_developed_unless_its_preview_has_full_size(width, number, still_of):
    sensor, preview = (
        np.rot90(picture(n, side * 2 // 3, side)) for n, side in ((1, 1200), (2, width))
    )
    side = 1200 if number == 1 else width
    assert_shows(still_of(raw_photo(sensor, [preview], 6)), number, side * 2 // 3, side)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_photo_is_turned_and_loses_every_tag(format, still_of):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "Private"
    tags = {"exif": exif, "comment": b"Private", "xmp": b"<x>Private</x>"}
    media = saved(Image.fromarray(np.rot90(SCENE)), format, **tags)
    jpeg = still_of(media + b"Private trailer")
    assert_shows(jpeg, 77, 384, 256)
    assert [name for name, _ in Image.open(io.BytesIO(jpeg)).applist] == ["APP0"]
    assert b"Private" not in jpeg


def test_a_colour_profile_is_applied_and_a_damaged_one_ignored(still_of):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    struct.pack_into("4s", profile, red, b"bXYZ")  # The first channel is now the blue one.
    struct.pack_into("4s", profile, blue, b"rXYZ")
    photo = Image.new("RGB", (16, 16), (200, 100, 30))
    for icc, colour in ((bytes(profile), (30, 100, 200)), (b"damaged", (200, 100, 30))):
        shown = pixels_of(still_of(saved(photo, "PNG", icc_profile=icc)))
        np.testing.assert_allclose(shown[8, 8], colour, atol=3)


def test_a_panorama_is_scaled_to_the_longest_side_that_jpeg_has(still_of):
    assert pixels_of(still_of(saved(Image.new("L", (131_000, 4)), "PNG"))).shape == (2, 65_500, 3)


def test_an_unreadable_file_is_named(still_of):
    with pytest.raises(MediaError, match="source: not a video or photo"):
        still_of(b"This is text.")
