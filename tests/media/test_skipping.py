"""Frames that are skipped change no frame that is asked for."""

import io

import av
import numpy as np
import pytest

from capera_jax.media import stream
from capera_jax.media.playback import Playback
from capera_jax.media.scan import scan_of
from capera_jax.media.video import Video
from tests.support.footage import FAST, encode, number_of
from tests.support.moving_scenes import opened

RATE, COUNT = 30, 96
X264, X265 = FAST["libx264"]["x264-params"], FAST["libx265"]["x265-params"]
ENCODINGS = {
    "P-frames": {"options": {"x264-params": f"{X264}:bframes=0"}},
    "B-frames": {},
    "open groups": {"options": {"x264-params": f"{X264}:open-gop=1"}},
    "Matroska": {"format": "matroska"},
    "a transport stream": {"format": "mpegts"},
    "a trimmed start": {"times": [(number - 5) / RATE for number in range(COUNT)]},
    "a varying rate": {"times": [(number + number // 7 * 3) / RATE for number in range(COUNT)]},
    "HEVC": {"codec": "libx265"},
    "HEVC in closed groups": {"codec": "libx265", "options": {"x265-params": f"{X265}:open-gop=0"}},
    "HEVC in layers": {"codec": "libx265", "options": {"x265-params": f"{X265}:temporal-layers=3"}},
}


@pytest.fixture
def decoded(monkeypatch):
    """The numbers of the frames that have come out of any decoder."""
    numbers, play = [], Playback._decoded

    def noted(self, packets):
        for frame in play(self, packets):
            numbers.append(round(frame.time * RATE))
            yield frame

    monkeypatch.setattr(Playback, "_decoded", noted)
    return numbers


def pixels(picture):
    return picture.frame.to_ndarray().tobytes()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_any_frame_equals_that_of_plain_decoding_whatever_was_planned(encoding):
    media, rng = encode(COUNT, rate=RATE, **ENCODINGS[encoding]), np.random.default_rng(0)
    with av.open(io.BytesIO(media)) as container:
        plain = [(one.time, one.to_ndarray().tobytes()) for one in container.decode(video=0)]
    times = np.array([time for time, _ in plain]) - plain[0][0] + 0.5 / RATE
    for held_bytes in (0, 100_000, 10**9):  # No frames fit, those that are asked for, and all.
        for count in (3, 8, 20):
            planned = np.sort(rng.choice(len(plain), count, replace=False))
            unforeseen = np.clip(planned + rng.integers(-6, 7, count), 0, len(plain) - 1)
            with Video(media) as video:
                video.plan(times[planned])
                video.hold(video.duration, held_bytes, count / video.duration)
                for number in [*np.stack([planned, unforeseen], axis=1).ravel(), *planned]:
                    assert video.read(times[number], pixels) == plain[number][1], number


def played(media, numbers, decoded):
    """Returns which frames are decoded in order to show these."""
    times = (np.array(numbers) + 0.5) / RATE
    with Video(media) as video:
        video.plan(times)
        assert list(map(number_of, video.frames(times, 40, "bilinear"))) == list(numbers)
    return set(decoded)


@pytest.mark.parametrize("encoding", ["B-frames", "HEVC"])
def test_frames_that_nothing_refers_to_are_not_decoded(encoding, decoded):
    media = encode(COUNT, rate=RATE, **ENCODINGS[encoding])
    assert len(played(media, range(5, COUNT, 6), decoded)) < 0.8 * COUNT


def test_the_frames_after_the_last_wanted_one_of_a_group_are_not_decoded(decoded):
    media = encode(COUNT, rate=RATE, **ENCODINGS["P-frames"])  # Key frames are 12 apart.
    numbers = played(media, [15, 27, 39], decoded)
    assert {number for number in numbers if 12 <= number < 36} == {*range(12, 16), *range(24, 28)}


def test_the_scan_skips_frames_and_sees_what_it_would_without_skipping(decoded, monkeypatch):
    media, seen, counts = encode(COUNT, rate=RATE), [], []
    for least_rate in (stream.LEAST_SKIPPING_RATE, np.inf):
        monkeypatch.setattr(stream, "LEAST_SKIPPING_RATE", least_rate)
        decoded.clear()
        with opened(media) as video:
            seen.append([one.descriptor for one in scan_of(video).samples((0, video.duration))])
        counts.append(len(decoded))
    np.testing.assert_array_equal(*seen)
    assert counts[0] < 0.8 * counts[1]
