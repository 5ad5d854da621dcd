"""Which frames stand for an event."""

import numpy as np

from capera_jax.media.frame_choice import look_alike, representative_times
from capera_jax.media.thumbnails import describe

TIMES, EVEN = np.arange(50) / 5 + 0.1, [2.5, 7.5]
FIELD, SMOKE, TOWN = np.random.default_rng(0).integers(256, size=(3, 16, 16, 3))
BLACK = 0 * FIELD


def chosen(pictures, even=EVEN):
    return representative_times(even, TIMES, np.array([describe(one) for one in pictures]))


def test_a_steady_event_keeps_its_even_frames():
    assert chosen([FIELD + (number % 2) for number in range(50)]) == EVEN


def test_what_shows_only_after_the_last_even_frame_gets_a_frame():
    first, second = chosen([FIELD] * 44 + [SMOKE] * 6)
    assert first < 8.8 < second


def test_the_longest_sights_get_the_frames_in_order_of_time():
    first, second = chosen([TOWN] * 10 + [FIELD] * 37 + [SMOKE] * 3)
    assert first < 2 < second < 9.4


def test_one_frame_shows_what_most_of_the_event_shows():
    [time] = chosen([FIELD] * 20 + [SMOKE] * 10 + [FIELD] * 20, even=[5.0])
    assert not 4 < time < 6


def test_a_black_stretch_gets_no_frame_unless_there_is_nothing_else():
    assert max(chosen([FIELD] * 5 + [TOWN] * 20 + [BLACK] * 25)) < 5
    assert chosen([BLACK] * 50) == EVEN


def test_frames_look_alike_through_noise_but_not_if_any_shows_another_place():
    noisy = FIELD + np.random.default_rng(1).integers(-9, 10, FIELD.shape)
    descriptors = np.array([describe(one) for one in (FIELD, noisy.clip(0, 255), TOWN)])
    assert look_alike([0, 1], np.arange(3), descriptors)
    assert not look_alike([0, 1, 2], np.arange(3), descriptors)
    assert not look_alike([0, 1], TIMES[:0], descriptors[:0])
