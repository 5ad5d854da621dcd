"""The camera's motion, in generated footage where it is known."""

import numpy as np
import pytest
from PIL import Image

from capera_jax.media.motion.records import Motion
from tests.support.footage import encode
from tests.support.moving_scenes import GROUND, HEIGHT, WIDTH, film, measured, texture, with_thing


@pytest.mark.parametrize(
    ("move", "camera", "opposite"),
    [
        ({"pan": (-30, 0)}, "left", "right"),
        ({"pan": (5, 30)}, "down", "up"),
        ({"zoom": 0.1}, "forward", "backward"),
        ({"turn": 6}, "clockwise", "anticlockwise"),
        ({"pan": (3, 0)}, "right", "left"),
        ({"pan": (20, 0), "shake": 1.5}, "right", "left"),
    ],
)
def test_a_move_is_named_and_backwards_it_is_the_opposite(move, camera, opposite):
    frames = film(**move)
    assert measured(frames) == Motion(camera)
    assert measured(frames[::-1]) == Motion(opposite)


def over_a_plain(ahead, sideways):
    """The view of a camera that looks down by about 30 degrees, and flies at these speeds."""
    frames = []
    for number in range(15):
        across = np.array([[1, 0, -WIDTH / 2], [0, 0, -450], [0, 1 / 240, 0.4]])
        place = np.array(
            [[0.7, 0, 480 + sideways * number], [0, 0.7, 900 - ahead * number], [0, 0, 1]]
        )
        matrix = place @ across
        terms = (matrix / matrix[2, 2]).ravel()[:8].tolist()
        how = Image.Transform.PERSPECTIVE, terms, Image.Resampling.BICUBIC
        frames.append(GROUND.transform((WIDTH, HEIGHT), *how))
    return frames


def test_flying_over_a_plain_is_forward_or_sideways():
    assert measured(over_a_plain(4, 0)) == Motion("forward")
    assert measured(over_a_plain(0, -2)) == Motion("left")


@pytest.mark.parametrize("shake", [0, 1.5])
def test_a_frozen_or_shaking_view_is_still(shake):
    assert measured(film(shake=shake)) == Motion("still")


def test_a_sensors_noise_in_an_encoded_video_is_no_motion():
    noise = np.random.default_rng(0).normal(0, 6, (20, HEIGHT, WIDTH, 1))
    frames = (np.array(film()[0]) + noise).clip(0, 255).astype(np.uint8)
    assert measured(encode(list(frames), options={"crf": "32"})) == Motion("still")


def test_no_one_motion_holds_there_and_back_or_on_a_diagonal():
    there = film(pan=(30, 0))
    assert measured(there + there[::-1]).camera is None
    assert measured(film(pan=(20, 20))).camera is None


def test_nothing_is_said_of_a_view_without_ground():
    plain = [Image.new("RGB", (WIDTH, HEIGHT), "grey") for _ in range(15)]
    assert measured(plain) == Motion()
    assert measured(with_thing(plain, (20, 60), (40, 0), (70, 60))).camera is None
    assert measured([texture(WIDTH, HEIGHT, seed) for seed in range(8)]) == Motion()


@pytest.mark.parametrize("seconds", [2, 6])
def test_one_frame_a_second_is_enough(seconds):
    assert measured(film(seconds, fps=1, pan=(0, -20)), fps=1).camera == "up"


def test_a_video_that_is_stored_on_its_side_is_measured_upright():
    turned = [np.rot90(frame, -1) for frame in map(np.array, film(pan=(30, 0)))]
    media = encode(turned, rate=5, setup=lambda stream: stream.set_display_rotation(90))
    assert measured(media).camera == "right"


@pytest.mark.parametrize("size", [(1, 1), (24, 24), (25, 700), (4000, 30)])
def test_a_picture_of_any_shape_has_no_false_motion(size):
    frame = GROUND.resize(size)
    assert measured([frame] * 6) in (Motion(), Motion("still"))
