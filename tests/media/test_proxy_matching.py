"""A costly video is scanned in its camera's proxy, but only if that shows the same."""

import functools

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from capera_jax.media import proxy_matching, scan, shots, stream
from capera_jax.media.motion.events import motion_of
from capera_jax.media.playback import Playback
from capera_jax.media.video import Video
from tests.support.footage import blanked, encode
from tests.support.moving_scenes import FPS, HEIGHT, WIDTH, film, opened, with_thing

FRAMES = with_thing(film(seconds=6, pan=(25, 0)), (30, 40), (30, 0))


def encoded(frames, sides=(WIDTH, HEIGHT)):
    return encode([np.array(one.resize(sides)) for one in frames], rate=FPS, options={"g": "5"})


@functools.cache
def original():
    return encoded(FRAMES, (WIDTH * 3 // 2, HEIGHT * 3 // 2))


@pytest.fixture
def flight(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "COSTLY_PIXELS", WIDTH * HEIGHT * FPS)
    monkeypatch.setattr(proxy_matching, "LEAST_SIDE", WIDTH)
    monkeypatch.setattr(scan, "VIEW_SIDE", WIDTH)
    (path := tmp_path / "DJI_0001.MP4").write_bytes(original())
    return path


def proxy_of(path):
    with Video(path) as video:
        return proxy_matching.matching_proxy(video)


@pytest.mark.parametrize(
    ("name", "proxy"),
    [
        ("DJI_0001.MP4", "DJI_0001.LRF"),
        ("dji_0001.mp4", "DJI_0001.lrf"),
        ("GX010001.MP4", "GL010001.LRV"),
    ],
)
def test_a_cameras_proxy_is_found(flight, name, proxy):
    flight.with_name("DJI_0002.LRF").write_bytes(encoded(FRAMES))
    flight = flight.rename(flight.with_name(name))
    assert proxy_of(flight) is None
    flight.with_name("DJI_0002.LRF").rename(flight.with_name(proxy))
    assert proxy_of(flight) == flight.with_name(proxy)


UNLIKE = {
    "another flight": lambda: encoded(film(seconds=6, pan=(0, 25))),
    "another ending": lambda: encoded([*FRAMES[:20], *FRAMES[:10]]),
    "a longer one": lambda: encoded([*FRAMES, *FRAMES[-3:]]),
    "a later start": lambda: encoded([*FRAMES[1:], FRAMES[-1]]),
    "a mirror image": lambda: encoded(map(ImageOps.mirror, FRAMES)),
    "a crop": lambda: encoded(one.crop((10, 6, WIDTH - 10, HEIGHT - 6)) for one in FRAMES),
    "other colours": lambda: encoded(ImageEnhance.Brightness(one).enhance(1.3) for one in FRAMES),
    "other proportions": lambda: encoded(FRAMES, (WIDTH, WIDTH)),
    "too small": lambda: encoded(FRAMES, (WIDTH // 2, HEIGHT // 2)),
    "blank": lambda: encoded([Image.new("RGB", (8, 8), (110, 110, 110))] * len(FRAMES)),
    "cut off": lambda: encoded(FRAMES)[:5000],
    "empty": bytes,
}


@pytest.mark.parametrize("kind", UNLIKE)
def test_a_proxy_that_differs_is_not_used(flight, kind):
    flight.with_suffix(".LRF").write_bytes(UNLIKE[kind]())
    assert proxy_of(flight) is None


def analysed(path):
    with opened(path) as video:
        spans = list(shots.events(video, 30))
        return spans, motion_of(video, spans[0]), *video.frames([3.1], 64, "bilinear")


def assert_analysed_alike(found, expected):
    (spans, motion, frame), (true_spans, true_motion, true_frame) = found, expected
    assert spans == true_spans and motion.camera == true_motion.camera == "right"
    [mover] = motion.movers
    left = (30 + 30 * mover.time) / WIDTH
    assert mover.direction == "right" and mover.box[0] == pytest.approx(left, abs=0.02)
    np.testing.assert_array_equal(frame, true_frame)


def test_the_scan_reads_the_proxy_and_the_models_get_the_original(flight, monkeypatch):
    expected, asked, at = analysed(flight), [], Playback.at

    def noted(self, time):
        asked.append((self._name[-3:], time))
        return at(self, time)

    flight.with_suffix(".LRF").write_bytes(encoded(FRAMES))
    monkeypatch.setattr(Playback, "at", noted)
    assert_analysed_alike(analysed(flight), expected)
    assert [time for suffix, time in asked if suffix == "MP4" and time] == [3.1]


def test_the_original_takes_over_from_a_proxy_that_is_damaged(flight, monkeypatch):
    monkeypatch.setattr("capera_jax.media.playback._MAX_DAMAGED", 1)
    expected = analysed(flight)
    flight.with_suffix(".LRF").write_bytes(blanked(encoded(FRAMES), 21, 24))
    assert proxy_of(flight)
    assert_analysed_alike(analysed(flight), expected)


def test_a_cheap_video_is_scanned_itself(flight, monkeypatch):
    monkeypatch.setattr(stream, "COSTLY_PIXELS", 10**8)
    flight.with_suffix(".LRF").write_bytes(encoded(FRAMES))
    with opened(flight) as video:
        assert video.open_proxy() is None
