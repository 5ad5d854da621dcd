"""Events without training, in generated footage whose cuts are known."""

import contextlib
import itertools
import operator

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from capera_jax.errors import MediaError
from capera_jax.media import changes, shots
from capera_jax.media.arrays import ArrayVideo
from capera_jax.media.playback import Playback
from capera_jax.media.stream import FrameStream
from capera_jax.media.video import Video
from tests.support.footage import blanked, encode

FPS, SIDE = 10, 32
GREEN, BROWN, BLUE = (70, 130, 60), (150, 110, 70), (50, 90, 170)


def pan(colour, seconds, seed=0, speed=4):
    """Over textured ground, at `speed` pixels a second."""
    count = round(seconds * FPS)
    noise = np.random.default_rng(seed).standard_normal((SIDE, SIDE + count * speed // FPS + 1))
    texture = gaussian_filter(noise, 3)
    ground = (colour + 25 * texture[..., None] / texture.std()).clip(0, 255).astype(np.uint8)
    return np.stack([ground[:, n * speed // FPS :][:, :SIDE] for n in range(count)])


def opened(media, small=False):
    """Opens a stream, which by default takes its video to be too large to hold."""
    video = FrameStream(lambda: media if isinstance(media, ArrayVideo) else Video(media))
    if not small:
        video.look_back = lambda seconds: None
    return contextlib.closing(video)


def events(media, longest=30, small=False):
    with opened(media, small) as video:
        return list(shots.events(video, longest))


def edges(*clips, longest=30):
    spans = events(ArrayVideo(np.concatenate(clips), FPS, "clip"), longest)
    assert all(end == start for (_, end), (start, _) in itertools.pairwise(spans))
    assert spans[0][0] == 0 and spans[-1][1] == pytest.approx(sum(map(len, clips)) / FPS)
    return [start for start, _ in spans[1:]]


def test_cuts_are_found_in_an_encoded_video():
    clips = [pan(GREEN, 3.3), pan(BROWN, 0.9, 1), pan(BLUE, 6.5, 2), pan(GREEN, 2, 3)]
    with opened(encode(list(np.concatenate(clips)), rate=FPS)) as video:
        starts = [start for start, _ in shots.events(video, 30)]
    assert starts == pytest.approx([0, 3.3, 4.2, 10.7], abs=0.11)


def starts_and_reads(monkeypatch, frames, **encoding):
    """Where the events of an encoded video start, and the times at which it was played."""
    asked, at = [], Playback.at
    with opened(encode(list(frames), rate=FPS, **encoding)) as video:
        monkeypatch.setattr(Playback, "at", lambda self, time: asked.append(time) or at(self, time))
        return [start for start, _ in shots.events(video, 30)], asked


def test_only_the_stretch_between_unlike_key_frames_is_decoded(monkeypatch):
    frames = np.concatenate([pan(GREEN, 5.4, speed=0), pan(BROWN, 4.4, 1, speed=0)])
    starts, asked = starts_and_reads(monkeypatch, frames)
    assert starts == pytest.approx([0, 5.4])
    assert asked == pytest.approx([4.9, 5.1, 5.3, 5.5, 5.7, 5.9, 9.7])  # Keys are 1.2 s apart.


def test_a_shot_between_like_key_frames_that_are_far_apart_is_found(monkeypatch):
    frames = pan(GREEN, 8, speed=0)
    frames[10:20] = pan(BLUE, 1, 1)
    starts, _ = starts_and_reads(monkeypatch, frames, options={"g": "30"})
    assert starts == pytest.approx([0, 1, 2])


def test_a_cut_before_the_first_key_frame_of_a_trimmed_video_is_found(monkeypatch):
    frames = np.concatenate([pan(BLUE, 1.2), pan(GREEN, 5, 1, speed=0)])
    times = [(n - 2) / FPS for n in range(len(frames))]
    starts, _ = starts_and_reads(monkeypatch, frames, times=times, options={"g": "20"})
    assert starts == pytest.approx([0, 1])


def test_a_slow_change_lies_where_it_would_if_all_were_decoded(monkeypatch):
    share = np.clip((np.arange(40 * FPS) / FPS - 5) / 30, 0, 1)[:, None, None, None]
    frames = (1 - share) * pan(GREEN, 40, speed=0) + share * pan((70, 130, 150), 40, speed=0)
    starts, asked = starts_and_reads(monkeypatch, frames.astype(np.uint8))
    assert len(asked) < 10 and len(starts) > 1
    assert starts[1:] == pytest.approx(edges(frames.astype(np.uint8)), abs=0.5)


def test_damage_across_a_key_frame_of_a_steady_video_is_reported():
    media = blanked(encode(list(pan(GREEN, 8, speed=0)), rate=FPS), 30, 50)
    for small in (False, True):
        with pytest.raises(MediaError, match="damaged"):
            events(media, small=small)


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts"])
def test_corrupt_bytes_give_events_that_cover_the_video_or_a_media_error(format):
    sound = np.frombuffer(encode(list(pan(GREEN, 6, speed=1)), format, rate=FPS), np.uint8)
    read = 0
    for seed, rng in enumerate(map(np.random.default_rng, range(20))):
        spoilt = sound.copy()
        spoilt[rng.integers(len(sound), size=4)] = rng.integers(256, size=4)
        with contextlib.suppress(MediaError), opened(spoilt.tobytes(), small=seed % 2) as video:
            spans = list(shots.events(video, 30))
            assert (spans[0][0], spans[-1][1]) == pytest.approx((0, video.duration))
            read += 1
    assert read >= 10  # Four bad bytes usually spoil only a few pixels.


def test_a_cut_between_fields_of_one_colour_is_found():
    assert edges(pan(GREEN, 4, 0), pan(GREEN, 4, 1)) == pytest.approx([4])


@pytest.mark.parametrize("speed", [1, 4, 40])
def test_a_pan_over_one_field_is_one_event(speed):
    assert edges(pan(GREEN, 28, speed=speed)) == []


def test_a_longer_pan_is_cut_into_equal_parts():
    assert edges(pan(GREEN, 45)) == pytest.approx([22.5], abs=0.11)
    assert np.diff([0, *edges(pan(GREEN, 100), longest=7), 100]).max() <= 7 + 1e-9


def test_a_flash_is_no_cut():
    clip = pan(GREEN, 8)
    clip[40:42] = 255
    assert edges(clip) == []


def test_a_gradual_change_of_scene_starts_an_event_where_it_begins():
    share = np.clip((np.arange(20 * FPS) / FPS - 10) / 4, 0, 1)[:, None, None, None]
    clip = ((1 - share) * pan(GREEN, 20) + share * pan(BLUE, 20, 1)).astype(np.uint8)
    assert edges(clip) == pytest.approx([10.5], abs=0.5)


def test_cuts_are_found_wherever_the_held_part_ends():
    lengths = [3.0, 4.8, 2.2, 4.0, 5.0, 1.2, 3.8, 4.6, 2.0, 4.4, 3.0]
    colours = itertools.cycle([GREEN, BROWN, BLUE])
    clips = [pan(next(colours), seconds, seed) for seed, seconds in enumerate(lengths)]
    assert edges(*clips, longest=5) == pytest.approx(np.cumsum(lengths)[:-1])


@pytest.mark.parametrize("frames", [1, 2, 3, 7, 9, 11])
def test_a_moment_is_one_event(frames):
    assert edges(pan(GREEN, frames / FPS)) == []


def test_a_photo_is_one_event():
    assert events(ArrayVideo(pan(GREEN, 1)[0], FPS, "photo")) == [(0, 0)]


def steps(lengths):
    """Rows of features, a second each, around another direction in each step."""
    clean = np.repeat(np.eye(len(lengths)), lengths, axis=0)
    return clean + 0.05 * np.random.default_rng(0).standard_normal(clean.shape)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_features_change_at_their_steps_whatever_their_scale(scale):
    spans = changes.events(scale * steps([7, 20, 5]), 32, 32, 30)
    assert list(spans) == [(0, 7), (7, 27), (27, 32)]


def test_reading_stays_within_twice_the_longest_event():
    unread = iter(list(steps([9] * 100)))
    spans = changes.events(unread, 900, 900, 15)
    ahead = [900 - operator.length_hint(unread) - start for start, _ in spans]
    assert len(ahead) == 100 and max(ahead) == 30


def test_the_events_before_a_damaged_place_come_before_its_error():
    def rows():
        yield from steps([7, 6])
        raise MediaError("damaged")

    spans = changes.events(rows(), 100, 100, 30)
    assert [*next(spans), *next(spans)] == pytest.approx([0, 7, 7, 13])
    with pytest.raises(MediaError):
        next(spans)
