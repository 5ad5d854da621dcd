"""The two demos learn what they claim to, and only from the evidence that should allow it."""

from types import SimpleNamespace

import pytest

import capera_jax
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources.formats import DataSpec
from tests.support.commands import read

DIRECTIONS = {"north", "south", "east", "west"}
# Long enough for a leak to show: with the evidence, so many steps get 64% of the directions right
# and 98% of the cars.
CONTROL = {"steps": 600, "checkpoint_every": 600}


def train(name, tmp_path_factory, **groups):
    """The test split's scores, and each of its captions beside the true one."""
    config, cache = capera_jax.get_config(name), tmp_path_factory.getbasetemp() / "demos"
    config.update(cache_dir=str(cache), **groups)
    workdir = tmp_path_factory.mktemp(name)
    scores = capera_jax.train(config, workdir)["test"]
    saved = read(workdir / "predictions/test.json")
    if isinstance(saved, list):
        said = [row["caption"] for row in saved]
    else:
        said = [row["sentence"] for video in saved["results"].values() for row in video]
    spec = DataSpec("synthetic", scene=config.data.scene, examples=config.data.examples)
    truths = (event.captions[0] for event in prepare(spec, cache).splits["test"].events())
    return SimpleNamespace(scores=scores, pairs=list(zip(said, truths, strict=True)))


def accuracy(result, words):
    """How often a caption has the same of these words as its truth, where that has any."""
    pairs = [(words & set(said.split()), words & set(true.split())) for said, true in result.pairs]
    right = [said == true for said, true in pairs if true]
    print(f"{sum(right)} of {len(right)} right; BLEU-4 {result.scores['bleu_4']:.1f}")
    return sum(right) / len(right)


def test_the_demo_captions_unseen_clips_and_their_direction(tmp_path_factory):
    result = train("demo", tmp_path_factory)
    assert accuracy(result, DIRECTIONS) >= 0.9
    assert result.scores["bleu_4"] >= 80


def test_one_frame_does_not_tell_the_direction(tmp_path_factory):
    result = train("demo", tmp_path_factory, data={"frames": 1}, train=CONTROL)
    assert accuracy(result, DIRECTIONS) == pytest.approx(0.25, abs=0.1)
    assert accuracy(result, {"red", "blue", "yellow", "white"}) >= 0.9


def test_context_tells_the_same_car_from_another(tmp_path_factory):
    assert accuracy(train("demo_dnc", tmp_path_factory), {"same", "another"}) >= 0.95


def test_without_context_that_is_a_guess(tmp_path_factory):
    result = train("demo_dnc", tmp_path_factory, memory={"context": False}, train=CONTROL)
    assert (
        0.3 <= accuracy(result, {"same", "another"}) <= 0.6
    )  # It cannot tell a first event either.
    assert accuracy(result, {"red", "blue", "yellow", "white"}) >= 0.9
