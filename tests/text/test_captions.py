"""The wording of a caption: what is dropped from it, and how a measured motion is added."""

import pytest

from capera_jax.text.movers import with_motion
from capera_jax.text.phrases import without_repeats


@pytest.mark.parametrize(
    ("caption", "kept"),
    [
        ("A harbour with boats moored in the harbour.", "A harbour with boats moored."),
        ("A barn, a tree, a tree, and a tree.", "A barn, a tree."),
        ("A bowl of rice and beans and beans and beans and", "A bowl of rice and beans."),
    ],
)
def test_closing_phrases_that_only_repeat_are_dropped(caption, kept):
    assert without_repeats(caption) == kept


@pytest.mark.parametrize(
    "caption",
    ["A dog next to another dog.", "A car behind a car.", "A man with a hat on.", "Ein Hund", ""],
)
def test_a_caption_that_says_something_in_each_phrase_stays(caption):
    assert without_repeats(caption) == caption


@pytest.mark.parametrize(
    ("scene", "name", "direction", "sentence"),
    [
        ("A red van on a road.", "car", "left", "A red van on a road, moving left."),
        ("A man riding a bike.", "cyclist", "right", "A man riding a bike, moving right."),
        ("A car parking lot.", "car", "up", "A car parking lot, where a car moves up the picture."),
        ("A road with a bus.", "bus", "left", "A road with a bus, where a bus moves left."),
        ("A forest fire", "truck", "left", "A forest fire, where a truck moves left."),
        ("A snowman.", "person", "right", "A snowman, where a person moves right."),
    ],
)
def test_only_the_mover_is_said_to_move_and_the_scene_is_kept(scene, name, direction, sentence):
    assert with_motion(scene, name, direction) == sentence
