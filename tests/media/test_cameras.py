"""Video as other cameras write it: oddly tagged, anamorphic, from two lenses, or on tape."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from capera_jax.media.motion.events import close_up
from capera_jax.media.motion.records import Mover
from capera_jax.media.pictures import Scaler, as_square
from capera_jax.media.stream import FrameStream
from capera_jax.media.video import Video
from capera_jax.pages.strips import thumbnail
from tests.support.footage import (
    FAST,
    assert_plays,
    encode,
    number_of,
    picture,
    refusal,
    saved,
)
from tests.support.moving_scenes import film, measured, with_thing
from tests.support.photo_files import seen, sides

BRICK = np.full((64, 64, 3), (190, 70, 40), np.uint8)


def in_every_way(picture):
    """Returns the colour of a square and of a crop, and the level of the grey copy."""
    frame, scaler = picture.frame, picture.scaler
    crop = scaler.crop(frame, slice(8, 24), slice(8, 24))
    square, grey = scaler.square(frame, 16, "bicubic"), scaler.grey(frame, 32)
    return [*square[8, 8], *crop.getpixel((8, 8)), grey[8, 8]]


@pytest.mark.parametrize(
    "tags",
    [
        *(f"matrix_coefficients={matrix}" for matrix in (0, 3, 8, *range(10, 19), 200)),
        *(f"colour_primaries={n}:transfer_characteristics={n}" for n in (0, 3, 9, 10, 17, 200)),
    ],
)
def test_an_odd_colour_tag_leaves_the_colours_right(tags):
    file = io.BytesIO()
    with av.open(io.BytesIO(encode([BRICK] * 3))) as source, av.open(file, "w", "mp4") as tagged:
        stream = tagged.add_stream_from_template(source.streams[0])
        retag = av.BitStreamFilterContext(f"h264_metadata={tags}", source.streams[0], stream)
        for packet in (new for old in source.demux() if old.size for new in retag.filter(old)):
            packet.stream = stream
            tagged.mux(packet)
    with Video(file.getvalue()) as video:
        shown = [video.peek(key, in_every_way) for key in video.key_frames()]
        shown.append(video.read(0.15, in_every_way))
    np.testing.assert_allclose(shown, [[190, 70, 40, 190, 70, 40, 102]] * 2, atol=3)


@pytest.mark.parametrize(("primaries", "matrix"), [(1, "ITU709"), (9, "BT2020")])
def test_in_place_of_an_odd_matrix_that_of_the_primaries_is_used(primaries, matrix):
    frame = av.VideoFrame.from_ndarray(BRICK).reformat(format="yuv420p", dst_colorspace=matrix)
    frame.colorspace, frame.color_primaries, frame.color_range = 10, primaries, 3
    np.testing.assert_allclose(Scaler().square(frame, 8, "bilinear")[4, 4], BRICK[0, 0], atol=2)


def anamorphic(frames, aspect, format="mp4", turns=0, **options):
    """Stores upright frames on their side by `turns`, in pixels of this width over height."""

    def setup(stream):
        stream.codec_context.sample_aspect_ratio = aspect
        if turns:
            stream.set_display_rotation(90 * turns)

    turned = [Image.fromarray(np.rot90(np.array(frame), -turns)) for frame in frames]
    stored = [np.array(one.resize((int(one.width / aspect), one.height))) for one in turned]
    return encode(stored, format, setup=setup, **options)


@pytest.mark.parametrize("aspect", [Fraction(2), Fraction(4, 5)])
@pytest.mark.parametrize(
    ("format", "turns"), [("mp4", 0), ("mov", 1), ("matroska", 3), ("mpegts", 0)]
)
def test_an_anamorphic_thumbnail_has_the_shape_that_a_player_shows(format, turns, aspect):
    with Video(anamorphic([picture(5, 192, 96)] * 3, aspect, format, turns)) as video:
        shown = thumbnail(video, 0)
    assert shown.size == (256, 128) and number_of(np.array(shown)) == 5


@pytest.mark.parametrize(("stated", "width"), [((3, 2), 72), ((1000, 1), 48)])
def test_the_containers_aspect_overrules_the_codecs_unless_it_is_absurd(stated, width):
    media = bytearray(anamorphic([picture(5, 96, 64)] * 3, Fraction(2)))
    struct.pack_into(">II", media, media.index(b"pasp") + 4, *stated)
    assert sides(bytes(media)) == (width, 64)


@pytest.mark.parametrize("turns", [0, 1])
def test_a_close_up_of_anamorphic_video_is_undistorted(turns):
    frame = np.zeros((400, 800, 3), np.uint8)
    frame[10:30, 760:780] = 255
    video = FrameStream(lambda: Video(anamorphic([frame] * 3, Fraction(2), turns=turns)))
    crop = close_up(video, Mover(0.1, (0.95, 0.025, 0.975, 0.075), "left"), 96, "bilinear")
    np.testing.assert_array_equal(crop[..., 0] > 128, frame[:96, -96:, 0] > 128)


def test_a_pixel_that_is_all_but_square_is_not_resampled():
    def tag(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(336, 337)

    with Video(encode([picture(5, 600, 336)] * 3, setup=tag)) as video:
        assert video.sides == (600, 336)


def test_motion_in_anamorphic_video_is_measured_undistorted():
    """In the stored pixels, which are twice as wide as high, both would seem to go down."""
    panning, passing = film(pan=(30, 20)), with_thing(film(), (100, 60), (30, 21))
    assert measured(anamorphic(panning, Fraction(2), rate=5)).camera == "right"
    [mover] = measured(anamorphic(passing, Fraction(2), rate=5)).movers
    assert mover.direction == "right"


def two_lenses(
    width, height, codec="libx264", pixels="yuv420p", second_width=None, second_count=30
):
    """Thirty frames from each lens, which are numbered from 0 and from 100."""
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        options = FAST[codec] | {"g": "10"}
        streams = [
            container.add_stream(codec, 10, options, width=side, height=height, pix_fmt=pixels)
            for side in (width, second_width or width)
        ]
        for number in range(30):
            for lens, stream in enumerate(streams[: 1 + (number < second_count)]):
                shown = picture(100 * lens + number, stream.codec_context.width, height)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(shown.copy())))
        container.mux([packet for stream in streams for packet in stream.encode()])
    return file.getvalue()


# Insta360 ends a file with records of its own, their length, a version and this mark.
TRAILER = (
    np.random.default_rng(0).bytes(900) + b"\x84\3\0\0\3\0\0\08db42d694ccc418790edff439fe026bf"
)


@pytest.mark.parametrize(
    ("size", "codec", "pixels", "axis", "joined"),
    [
        ((72, 72), "libx264", "yuv420p", 1, (144, 72)),
        ((72, 72), "libx265", "yuv420p10le", 1, (144, 72)),
        ((200, 64), "libx265", "yuv420p", 0, (200, 128)),
    ],
)
def test_both_lenses_of_a_360_camera_are_shown(size, codec, pixels, axis, joined, tmp_path):
    (path := tmp_path / "VID.insv").write_bytes(two_lenses(*size, codec, pixels) + TRAILER)
    with Video(path) as video:
        assert (video.sides, video.duration) == (joined, 3)
        keys = {key.time: video.peek(key, as_square(80, "bilinear")) for key in video.key_frames()}
        times = [0.15, 2.55, 1.25]
        frames = dict(zip(times, video.frames(times, 80, "bilinear"), strict=True))
    assert len(keys) == 3
    for time, frame in (keys | frames).items():
        number = int(10 * time + 0.01)
        assert [*map(number_of, np.split(frame, 2, axis))] == [number, 100 + number]


def test_a_smaller_or_shorter_second_stream_is_no_lens():
    assert_plays(two_lenses(96, 64, second_width=64), 30)
    assert_plays(two_lenses(96, 64, second_count=10), 30)


def test_damage_to_the_second_lens_is_noticed():
    media = bytearray(two_lenses(72, 72))
    with av.open(io.BytesIO(media)) as container:
        for packet in list(container.demux(video=1))[5:25]:
            media[packet.pos : packet.pos + packet.size] = bytes(packet.size)
    assert "damaged" in refusal(bytes(media))


def test_a_360_photo_is_read_despite_its_trailer():
    assert number_of(seen(saved(Image.fromarray(picture(7, 128, 64)), "JPEG") + TRAILER)) == 7


@pytest.mark.parametrize(
    ("format", "codec"),
    [
        ("dv", "dvvideo"),
        ("vob", "mpeg2video"),  # A camcorder's .MOD
        ("mpegts", "mpeg2video"),  # and .TOD
        ("mpeg2video", "mpeg2video"),
        ("ivf", "libvpx"),
        ("yuv4mpegpipe", "rawvideo"),
    ],
)
def test_a_camcorders_format_is_known_by_its_content(format, codec):
    frames = [picture(number, 720, 576) for number in range(20)]
    assert_plays(encode(frames, format, codec, rate=25), 20, rate=25)
