"""What moves over the ground, and what only seems to, in generated footage."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from capera_jax.media import shots, stream
from capera_jax.media.motion.events import appearance_of, close_up, is_frozen, motion_of
from capera_jax.media.motion.records import Motion, Mover, joined
from capera_jax.media.playback import Playback
from capera_jax.media.thumbnails import describe
from tests.support.footage import encode
from tests.support.moving_scenes import HEIGHT, WIDTH, film, measured, opened, texture, with_thing


def assert_boxed(mover, start, velocity, size):
    corner = np.add(start, np.multiply(velocity, mover.time))
    shown = np.multiply(mover.box, [WIDTH, HEIGHT] * 2)
    assert shown == pytest.approx([*corner, *(corner + size)], abs=4)


@pytest.mark.parametrize(
    ("pan", "start", "velocity", "size", "direction"),
    [
        ((0, 0), (40, 80), (40, 5), (10, 10), "right"),
        ((0, 0), (200, 50), (-25, 0), (70, 110), "left"),
        ((0, 0), (100, 150), (0, -10), (20, 14), "up"),
        ((30, 0), (200, 20), (-30, 40), (20, 14), "down"),
        ((50, 0), (200, 90), (-20, 0), (20, 14), "right"),  # The camera overtakes it.
        ((40, 0), (150, 90), (0, 0), (20, 14), "right"),  # The camera follows it.
    ],
)
def test_a_thing_is_one_mover_with_its_box_and_its_way_over_the_ground(
    pan, start, velocity, size, direction
):
    [mover] = measured(with_thing(film(pan=pan), start, velocity, size)).movers
    assert mover.direction == direction
    assert_boxed(mover, start, velocity, size)


@pytest.mark.parametrize("size", [(16, 16), (48, 24), (40, 40)])
@pytest.mark.parametrize("speed", [15, 60])
def test_a_thing_of_one_colour_is_found_whole(size, speed):
    van = Image.new("RGB", size, "white")
    [mover] = measured(with_thing(film(), (30, 80), (speed, 0), thing=van)).movers
    assert_boxed(mover, (30, 80), (speed, 0), size)


def test_the_clearer_of_two_things_comes_first():
    frames = with_thing(film(), (250, 30), (-30, 0), (10, 10))
    frames = with_thing(frames, (30, 120), (30, 0), (40, 30))
    assert [mover.direction for mover in measured(frames).movers] == ["right", "left"]


def test_an_event_that_is_followed_in_parts_has_the_movers_of_all(monkeypatch):
    frames = with_thing(film(), (250, 30), (-30, 0), (10, 10))
    frames += with_thing(film(), (30, 120), (30, 0), (40, 30))
    monkeypatch.setattr("capera_jax.media.motion.events.MOST_LINKED", 15)
    assert [mover.direction for mover in measured(frames).movers] == ["right", "left"]


def test_a_thing_that_is_hidden_for_a_moment_is_still_one_mover():
    frames = with_thing(film(6), (20, 90), (45, 0))
    frames = with_thing(frames, (140, 60), (0, 0), thing=texture(20, 80, seed=5))
    assert len(measured(frames).movers) == 1


def test_a_thing_is_found_at_one_frame_a_second():
    frames = with_thing(film(6, fps=1), (20, 90), (45, 0), fps=1)
    [mover] = measured(frames, fps=1).movers
    assert_boxed(mover, (20, 90), (45, 0), (20, 14))


def test_the_top_of_a_mast_is_no_mover():
    assert not measured(with_thing(film(pan=(40, 0)), (250, 90), (-56, 0))).movers


@pytest.mark.parametrize(("place", "text"), [((270, 8), "TV"), ((70, 80), "A day at the coast")])
def test_a_logo_or_a_title_is_no_mover(place, text):
    frames = film(pan=(40, 0))
    for frame in frames:
        ImageDraw.Draw(frame).text(place, text, "white", font_size=22)
    assert measured(frames) == ("right", ())


def test_ripples_flicker_and_swaying_are_no_movers():
    frames = film(5)
    for number, frame in enumerate(frames):
        frame.paste(texture(WIDTH, 60, seed=10 + number), (0, 132))
        frame.paste("white" if number % 2 else "black", (40, 40, 52, 52))
        with_thing([frame], (200 + 10 * np.sin(number / 1.5), 40), (0, 0))
    assert measured(frames) == ("still", ())


def starts(media):
    with opened(media) as video:
        return [start for start, _ in shots.events(video, 30)]


def test_something_that_enters_a_steady_view_starts_an_event():
    with opened(with_thing(film(9), (-220, 90), (50, 0))) as video:
        empty, crossing = ((span, motion_of(video, span)) for span in shots.events(video, 30))
    assert crossing[0][0] == pytest.approx(4.2, abs=0.4)
    assert not empty[1].movers and len(crossing[1].movers) == 1


def test_entrances_do_not_cut_a_busy_or_a_moving_view():
    busy = film(10)
    for lane in range(5):
        with_thing(busy, (-100 * lane, 10 + 35 * lane), (50, 0))
    assert starts(busy) == [0]
    assert starts(with_thing(film(9, pan=(0, 10)), (-220, 90), (50, 0))) == [0]


def test_a_large_videos_key_frames_alone_show_what_crosses_it(monkeypatch):
    frames = with_thing(film(12.1, fps=10), (-300, 90), (60, 0), fps=10)
    media = encode(list(map(np.array, frames)), options={"g": "10"})
    monkeypatch.setattr(stream, "HELD_BYTES", 0)
    monkeypatch.setattr("capera_jax.media.scan.may_hold_cut", lambda *_: False)
    asked, at = [], Playback.at
    with opened(media) as video:
        monkeypatch.setattr(Playback, "at", lambda self, time: asked.append(time) or at(self, time))
        _, (span, motion) = ((span, motion_of(video, span)) for span in shots.events(video, 30))
    assert all(time >= 12 for time in asked)
    assert span[0] == pytest.approx(5, abs=1.1) and motion.camera == "still"
    assert_boxed(*motion.movers, (-300, 90), (60, 0), (20, 14))


@pytest.mark.parametrize("held_bytes", [0, 2**29])
def test_a_span_has_the_same_motion_whatever_was_read_before(held_bytes, monkeypatch):
    monkeypatch.setattr(stream, "HELD_BYTES", held_bytes)
    frames = film(4, pan=(30, 0)) + with_thing(film(6), (20, 90), (40, 0))
    media, spans = encode(list(map(np.array, frames)), rate=5), [(5, 10), (0, 4), (4, 9)]
    with opened(media) as video:
        in_turn = [motion_of(video, span) for span in spans]
    assert [(one.camera, len(one.movers)) for one in in_turn] == [
        ("still", 1),
        ("right", 0),
        ("still", 1),
    ]
    for span, motion in zip(spans, in_turn, strict=True):
        with opened(media) as video:
            assert motion_of(video, span) == motion


def test_a_short_window_of_a_large_video_is_measured_between_its_key_frames(monkeypatch):
    frames = with_thing(film(6.1, fps=10), (20, 90), (40, 0), fps=10)
    monkeypatch.setattr(stream, "HELD_BYTES", 0)
    monkeypatch.setattr("capera_jax.media.scan.may_hold_cut", lambda *_: False)
    with opened(encode(list(map(np.array, frames)), options={"g": "20"})) as video:
        camera, [mover] = motion_of(video, (2, 4))
    assert (camera, mover.direction) == ("still", "right")


def test_a_spans_appearance_is_that_of_its_frames():
    with opened(film(4, pan=(30, 0))) as video:
        times, descriptors = appearance_of(video, (1, 2))
        assert times == pytest.approx([1.1, 1.3, 1.5, 1.7, 1.9])
        assert descriptors[2] == pytest.approx(describe(*video.frames([1.5], 16, "bilinear")))


@pytest.mark.parametrize("is_encoded", [False, True])
def test_a_close_up_is_upright_undistorted_and_inside_the_frame(is_encoded):
    frame = np.zeros((400, 800, 3), np.uint8)
    frame[10:30, 760:780, 0] = 255
    media = [frame] * 3
    if is_encoded:
        turned = [np.rot90(frame, -1)] * 3
        media = encode(turned, setup=lambda stream: stream.set_display_rotation(90))
    with opened(media) as video:
        crop = close_up(video, Mover(0.1, (0.95, 0.025, 0.975, 0.075), "left"), 96, "bilinear")
    np.testing.assert_array_equal(crop[..., 0] > 128, frame[:96, -96:, 0] > 128)


@pytest.mark.parametrize(("speed", "expected"), [(0, True), (10, False)])
def test_a_thing_too_small_to_be_a_mover_still_shows_that_the_picture_changes(speed, expected):
    dot = Image.new("RGB", (2, 2), "white")
    with opened(with_thing(film(), (100, 100), (speed, 0), thing=dot)) as video:
        assert not motion_of(video, (0, 3)).movers
        assert is_frozen(video, (0, 3)) is expected


def test_merged_windows_give_the_clearest_movers_of_each_up_to_the_limit():
    parts = [
        [Mover(10 * part + rank, (0, 0, 1, 1), "left") for rank in range(5)] for part in range(3)
    ]
    merged = joined([Motion("still", tuple(movers)) for movers in parts])
    assert [mover.time for mover in merged.movers] == [0, 10, 20, 1, 11, 21, 2, 12]
