import numpy as np
import pytest
from PIL import Image

from capera_jax.media.pictures import as_square
from capera_jax.media.video import Video
from tests.support.footage import encode, number_of, picture, saved

OPEN_GROUPS = {"x264-params": "b-adapt=0:scenecut=0:open-gop=1"}
GRADUAL = {"x264-params": "bframes=0:scenecut=0:intra-refresh=1"}


def keys(media):
    """Each one's number, which its pixels say and its time must agree with."""
    with Video(media) as video:
        peeked = [
            (key.time, video.peek(key, as_square(40, "bilinear"))) for key in video.key_frames()
        ]
        found = [(time, number_of(frame)) for time, frame in peeked if frame is not None]
        shown = video.frames([time for time, _ in found], 40, "bilinear")
        assert [number for _, number in found] == list(map(number_of, shown))
    return [number for _, number in found]


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("mp4", "libx264", {}),
        ("mp4", "libx264", OPEN_GROUPS),
        ("mp4", "libx265", {}),
        ("mp4", "libsvtav1", {}),
        ("matroska", "libx264", {}),
        ("webm", "libvpx-vp9", {}),
        ("mpegts", "libx264", {}),
    ],
)
def test_key_frames_are_those_that_playing_shows_at_their_times(format, codec, options, warnings):
    assert keys(encode(60, format, codec, options=options)) == [0, 12, 24, 36, 48]
    assert not warnings.text


def test_where_all_frames_are_key_frames_a_few_are_read():
    assert keys(encode(20, "mov", "mjpeg", "yuvj420p", rate=7)) == [0, 3, 6, 9, 12, 15, 18]


def test_a_frame_that_only_begins_a_gradual_refresh_is_none():
    assert keys(encode(60, options=GRADUAL)) == [0]


def test_a_key_frame_that_was_trimmed_away_is_none():
    assert keys(encode(30, times=[(n - 5) / 10 for n in range(30)])) == [12, 24]


def test_key_frames_are_upright():
    turned = [np.rot90(picture(number), -1) for number in range(20)]
    assert keys(encode(turned, setup=lambda stream: stream.set_display_rotation(90))) == [0, 12]


def test_there_are_none_without_times_to_trust():
    assert keys(encode(30, "avi")) == []
    assert keys(encode(30, "mpegts") * 2) == []
    assert keys(saved(Image.fromarray(picture(0)), "png")) == []
