"""A short shot between two key frames that look alike is found, as if all frames were decoded."""

import itertools

import av
import numpy as np
import pytest

from capera_jax.media import scan, shots
from capera_jax.media.packet_sizes import may_hold_cut
from capera_jax.media.pictures import as_square
from capera_jax.media.playback import Playback
from capera_jax.media.thumbnails import describe, distance
from capera_jax.media.video import Video
from tests.media.test_shots import BLUE, FPS, GREEN, events, opened, pan
from tests.support.footage import FAST, encode

X264, X265 = "b-adapt=0:scenecut=0", f"{FAST['libx265']['x265-params']}:scenecut=0"
# Each codec's options with frames stored in order, and with B-frames or hidden reference frames.
STRUCTURES = {
    "libx264": [{"x264-params": f"{X264}:bframes={count}"} for count in (0, 3)],
    "libx265": [{"x265-params": f"{X265}:bframes={count}"} for count in (0, 3)],
    "libvpx-vp9": [{"lag-in-frames": "0"}, {"lag-in-frames": "16", "auto-alt-ref": "1"}],
    "libsvtav1": [{"svtav1-params": f"lp=1:pred-struct={kind}", "preset": "10"} for kind in (1, 2)],
}


def rate_control(codec, reorders, bit_rate):
    """Returns the options for a constant bit rate, or with none for a constant quality."""
    if not bit_rate:
        return {"crf": "28"}
    options = {"crf": "-1", "b": str(bit_rate)}
    if codec == "libsvtav1":  # With B-frames it offers only an average bit rate.
        mode = "pred-struct=2:rc=1" if reorders else "pred-struct=1:rc=2"
        return options | {"crf": "0", "svtav1-params": f"lp=1:{mode}"}
    return options | dict.fromkeys(["minrate", "maxrate", "bufsize"], str(bit_rate))


def encoded(frames, fps, codec, reorders=False, bit_rate=0, key_frame_seconds=2):
    gap = str(round(key_frame_seconds * fps))
    options = STRUCTURES[codec][reorders] | rate_control(codec, reorders, bit_rate)
    options |= {"g": gap, "keyint_min": gap}
    return encode(list(frames), codec=codec, rate=fps, options=options)


def starts(media):
    return [start for start, _ in events(media)]


def assert_found(media, start, end, monkeypatch):
    with Video(media) as video:
        keys = {key.time: video.peek(key, as_square(16, "bilinear")) for key in video.key_frames()}
    assert list(keys)[:3] == pytest.approx([0, 2, 4])
    assert distance(*map(describe, list(keys.values())[1:3])) < scan.STEADY_DISTANCE

    found = starts(media)
    assert found == pytest.approx([0, start, end], abs=0.11)
    monkeypatch.setattr(scan, "STEADY_DISTANCE", 0)  # Now every stretch is decoded.
    assert found == starts(media)


each_codec = pytest.mark.parametrize("codec", STRUCTURES)
each_structure = pytest.mark.parametrize("reorders", [False, True], ids=["in order", "reordered"])


@each_codec
@each_structure
@pytest.mark.parametrize("bit_rate", [0, 20_000], ids=["quality", "bit rate"])
def test_a_short_shot_gets_an_event(codec, reorders, bit_rate, monkeypatch):
    frames = pan(GREEN, 6.1, speed=1)
    frames[22:38] = pan(BLUE, 1.6, 1)
    frames = frames.repeat(2, axis=1).repeat(2, axis=2)  # SVT-AV1 takes no less than 64 x 64.
    assert_found(encoded(frames, FPS, codec, reorders, bit_rate), 2.2, 3.8, monkeypatch)


def real_frames(path, count):
    with av.open(path) as container:
        decoded = itertools.islice(container.decode(video=0), count)
        return np.stack([frame.reformat(128, 72, "rgb24").to_ndarray() for frame in decoded])


@pytest.fixture(scope="module")
def spliced(real_data):
    """A drone's shot, played there and back, with 1.6 seconds of a clip from MSVD in it."""
    flight = real_frames(real_data / "drone/rice_paddies.mp4", 62)
    frames = np.concatenate([flight, flight[::-1]])
    frames[53:91] = real_frames(next(real_data.glob("msvd/**/0lh_UWF9ZP4_27_31.avi")), 38)
    return frames


@each_codec
@each_structure
@pytest.mark.parametrize("bit_rate", [0, 100_000], ids=["quality", "bit rate"])
def test_a_real_short_shot_gets_an_event(spliced, codec, reorders, bit_rate, monkeypatch):
    assert_found(encoded(spliced, 24, codec, reorders, bit_rate), 53 / 24, 91 / 24, monkeypatch)


@pytest.mark.parametrize(("first", "stop"), [(24, 28), (25, 30), (21, 39), (26, 40)])
def test_a_plain_shot_of_any_length_and_place_gets_an_event(first, stop, monkeypatch):
    frames = pan(GREEN, 6.1, speed=1)
    frames[first:stop] = BLUE
    assert_found(encoded(frames, FPS, "libx264"), first / FPS, stop / FPS, monkeypatch)


def test_a_shot_whose_own_key_frame_closely_follows_another_gets_an_event():
    frames = pan(GREEN, 6.1, speed=1)
    frames[22:38] = pan(BLUE, 1.6, 1)
    options = {"g": "20", "keyint_min": "1", "x264-params": "scenecut=40"}
    media = encode(list(frames), rate=FPS, options=options)
    assert starts(media) == pytest.approx([0, 2.2, 3.8], abs=0.11)


@pytest.mark.parametrize(
    "encoding",
    [{}, {"options": {"g": "2"}}, {"format": "mov", "codec": "mjpeg", "pixels": "yuvj420p"}],
    ids=["B-frames", "short groups", "key frames only"],
)
def test_steady_footage_is_not_decoded_between_its_key_frames(encoding, monkeypatch):
    asked, at = [], Playback.at
    frames = list(pan(GREEN, 3, speed=1).repeat(3, axis=0))
    with opened(encode(frames, rate=3 * FPS, **({"options": {"g": "30"}} | encoding))) as video:
        monkeypatch.setattr(Playback, "at", lambda self, time: asked.append(time) or at(self, time))
        assert len(list(shots.events(video, 30))) == 1
    assert all(time > 2 for time in asked)  # Only what follows the last key frame.


def test_packets_as_large_as_a_key_frame_cannot_rule_out_a_cut():
    assert may_hold_cut([990, 1010] * 15, key_size=1200)
    assert not may_hold_cut([990, 1010] * 15, key_size=3000)


def test_a_shot_in_a_stream_that_is_padded_to_its_bit_rate_gets_an_event(monkeypatch):
    frames = pan(GREEN, 6.1, speed=1)
    frames[26:40] = BLUE
    options = {"x264-params": f"{X264}:bframes=0:nal-hrd=cbr", "crf": "-1", "g": "20"}
    options |= dict.fromkeys(["b", "maxrate", "bufsize"], "16000")
    assert_found(encode(list(frames), rate=FPS, options=options), 2.6, 4, monkeypatch)
    assert may_hold_cut([1000, 1001, 1000] * 10, key_size=3000)
