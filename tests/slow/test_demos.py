"""The two demos learn what they claim to, and only from the evidence that should allow it."""

import pytest

import capera_jax
from capera_jax.runs import experiment

DIRECTIONS = {"north", "south", "east", "west"}


def train(name, tmp_path_factory, **groups):
    config = capera_jax.get_config(name)
    config.update(cache_dir=str(tmp_path_factory.getbasetemp() / "demos"), **groups)
    return experiment.train(config, tmp_path_factory.mktemp(name))["test"]


def accuracy(result, words):
    """How often a caption has the same of these words as its truth, where that has any."""
    pairs = [
        (words & set(p.caption.split()), words & set(p.event.captions[0].split()))
        for p in result.predictions
    ]
    right = [said == true for said, true in pairs if true]
    print(f"{sum(right)} of {len(right)} right; BLEU-4 {result.scores['bleu_4']:.1f}")
    return sum(right) / len(right)


def test_the_demo_captions_unseen_clips_and_their_direction(tmp_path_factory):
    result = train("demo", tmp_path_factory)
    assert accuracy(result, DIRECTIONS) >= 0.9
    assert result.scores["bleu_4"] >= 80


def test_one_frame_does_not_tell_the_direction(tmp_path_factory):
    result = train("demo", tmp_path_factory, data={"frames": 1})
    assert accuracy(result, DIRECTIONS) == pytest.approx(0.25, abs=0.1)
    assert accuracy(result, {"red", "blue", "yellow", "white"}) >= 0.9


def test_context_tells_the_same_car_from_another(tmp_path_factory):
    assert accuracy(train("demo_dnc", tmp_path_factory), {"same", "another"}) >= 0.95


def test_without_context_that_is_a_guess(tmp_path_factory):
    result = train("demo_dnc", tmp_path_factory, memory={"context": False})
    assert (
        0.3 <= accuracy(result, {"same", "another"}) <= 0.6
    )  # It cannot tell a first event either.
    assert accuracy(result, {"red", "blue", "yellow", "white"}) >= 0.9
