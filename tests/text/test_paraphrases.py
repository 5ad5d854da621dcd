"""Checks which rewordings keep a caption's facts."""

import pytest

from capera_jax.text.paraphrases import is_well_formed, keeps_facts, with_synonyms

CAPTION = "two red cars chase a van up a hill next to a river"


@pytest.mark.parametrize(
    ("original", "candidate"),
    [
        (CAPTION, "Two red cars are chasing a van up the hill beside a river."),
        (CAPTION, "There are two red cars chasing a van up a hill next to a river."),
        (CAPTION, "Two red cars can be seen chasing a van up a hill next to a river."),
        (CAPTION, "Next to a river, two red cars chase a van up a hill."),
        ("girl runs and rides", "A girl is running and riding."),
        ("kite is flying", "A kite flies."),
        ("barn in a field", "In a field there is a barn."),
        ("barn in a field", "A barn in a field can be seen."),
        ("barn hit by lightning", "A barn that was hit by lightning."),
        ("group of boys dancing", "A group of boys is dancing."),
        ("a wellknown café", "There is a well-known café."),
        ("dog does not bark at a large cat", "The dog does not bark at a big cat."),
    ],
)
def test_a_change_of_form_keeps_the_facts(original, candidate):
    assert keeps_facts(original, candidate)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("two", "three"),
        ("two ", ""),
        ("a van", "vans"),
        ("red", "blue"),
        ("red ", ""),
        ("red cars chase a van", "cars chase a red van"),
        ("van", "bus"),
        ("chase", "pass"),
        ("chase", "do not chase"),
        ("chase", "are chased by"),
        ("two red cars chase a van", "a van chases two red cars"),
        ("up", "down"),
        ("next to", "in"),
        (" next to a river", ""),
        ("river", "river at night"),
        ("river", "river?"),
        ("river", "river is"),
        (CAPTION, ""),
    ],
)
def test_a_changed_lost_or_invented_detail_is_rejected(old, new):
    assert old in CAPTION
    assert not keeps_facts(CAPTION, CAPTION.replace(old, new))


@pytest.mark.parametrize(
    ("original", "candidate"),
    [
        ("a hill above which is a road", "A hill is above a road."),
        ("a man with a dog is running", "A man is with a dog running."),
        ("a man watching a dog running", "A man watching a dog is running."),
        ("a barn with a cart next to it", "A barn with a cart can be seen next to it."),
        ("a barn and a cart behind it", "Behind it, a barn and a cart."),
        ("a cart behind it is a barn", "There is a cart behind it, a barn."),
        ("a cart behind it is a barn", "A cart behind it can be seen, a barn."),
        ("men dig in a yard with spades", "In a yard with spades, men dig."),
        ("a cup on a book", "On a cup, a book."),
        ("a thief is chased", "A thief is chasing."),
        ("a boy with fish", "A boy with fishing."),
        ("a few cars", "Few cars."),
        ("a queue of 1.5 km", "A queue of 15 km."),
        ("ice at -5 degrees", "Ice at 5 degrees."),
        ("nobody is swimming", "Nobody can be seen swimming."),
        ("a man isn't swimming", "A man is swimming."),
    ],
)
def test_nearly_the_same_words_with_another_meaning_are_rejected(original, candidate):
    assert not keeps_facts(original, candidate)


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("There is a dog on the chairs.", True),
        ("There is smoke.", True),
        ("There are three men in a boat that is sinking.", True),
        ("There are a dog on the chairs.", False),
        ("There are dog on the chairs.", False),
        ("There is dogs.", False),
        ("There are men in a boat are rowing.", False),
        ("There is the dog.", False),
        ("Men in a boat can be seen.", True),
        ("Men are in a boat can be seen.", False),
        ("A hill is on top of which a road runs.", False),
    ],
)
def test_a_caption_has_one_main_verb_which_agrees_with_its_subject(caption, expected):
    assert is_well_formed(caption) == expected


def test_synonyms_replace_whole_phrases_but_no_name_or_idiom():
    assert with_synonyms("a large sofa next to the door") == "a big couch beside the door"
    untouched = "Large Street is next to last, a large-scale enlargement, close to 100 m"
    assert with_synonyms(untouched) == untouched
