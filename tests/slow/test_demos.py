"""The two demos learn what they claim to, and only from the evidence that should allow it."""

from types import SimpleNamespace

import pytest

import capera_jax
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources.formats import DataSpec
from tests.support.commands import captions_in

DIRECTIONS = {"north", "south", "east", "west"}
COLOURS = {"red", "blue", "yellow", "white"}
# Long enough for a leak to show: with the evidence, so many steps get 64% of the directions right
# and 98% of the cars.
CONTROL = {"steps": 600, "checkpoint_every": 600}


def train(name, tmp_path_factory, **groups):
    """The workdir, the test split's scores, and each of its captions beside the true one."""
    config, cache = capera_jax.get_config(name), tmp_path_factory.getbasetemp() / "demos"
    config.update(cache_dir=str(cache), **groups)
    workdir = tmp_path_factory.mktemp(name)
    scores = capera_jax.train(config, workdir)["test"]
    spec = DataSpec("synthetic", scene=config.data.scene, examples=config.data.examples)
    truths = [event.captions[0] for event in prepare(spec, cache).splits["test"].events()]
    pairs = list(zip(captions_in(workdir / "predictions/test.json"), truths, strict=True))
    return SimpleNamespace(workdir=workdir, scores=scores, pairs=pairs)


def ablated(result, ablation, output):
    """The same model's scores and captions under an ablation."""
    scores = capera_jax.evaluate(result.workdir, output=output, ablate=ablation)
    said = captions_in(output / f"predictions/test_{ablation}.json")
    pairs = [(text, true) for text, (_, true) in zip(said, result.pairs, strict=True)]
    return SimpleNamespace(scores=scores["ablations"][ablation], pairs=pairs)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return train("demo", tmp_path_factory)


@pytest.fixture(scope="module")
def demo_dnc(tmp_path_factory):
    return train("demo_dnc", tmp_path_factory)


def accuracy(result, words):
    """How often a caption has the same of these words as its truth, where that has any."""
    pairs = [(words & set(said.split()), words & set(true.split())) for said, true in result.pairs]
    right = [said == true for said, true in pairs if true]
    print(f"{sum(right)} of {len(right)} right; BLEU-4 {result.scores['bleu_4']:.1f}")
    return sum(right) / len(right)


def test_the_demo_captions_unseen_clips_and_their_direction(demo):
    assert accuracy(demo, DIRECTIONS) >= 0.9
    assert demo.scores["bleu_4"] >= 80


def test_the_direction_falls_to_chance_with_frozen_frames(demo, tmp_path):
    result = ablated(demo, "frozen", tmp_path)
    assert accuracy(result, DIRECTIONS) == pytest.approx(0.25, abs=0.1)
    assert accuracy(result, COLOURS) >= 0.9
    assert result.scores["over_plain"]["interval"][1] < 0


def test_the_direction_is_lost_with_shuffled_frames(demo, tmp_path):
    """A shuffle runs forwards as often as backwards, but it still shows the axis of travel."""
    result = ablated(demo, "shuffled", tmp_path)
    assert accuracy(result, DIRECTIONS) <= 0.6
    assert accuracy(result, COLOURS) >= 0.9


def test_one_frame_does_not_tell_the_direction(tmp_path_factory):
    result = train("demo", tmp_path_factory, data={"frames": 1}, train=CONTROL)
    assert accuracy(result, DIRECTIONS) == pytest.approx(0.25, abs=0.1)
    assert accuracy(result, COLOURS) >= 0.9


def test_context_tells_the_same_car_from_another(demo_dnc):
    assert accuracy(demo_dnc, {"same", "another"}) >= 0.95


def test_with_its_memory_wiped_the_dnc_cannot_tell(demo_dnc, tmp_path):
    result = ablated(demo_dnc, "memory", tmp_path)
    assert accuracy(result, {"same", "another"}) <= 0.6
    assert accuracy(result, COLOURS) >= 0.9
    first_events = (scores["positions"][0]["cider"] for scores in (result.scores, demo_dnc.scores))
    assert next(first_events) == pytest.approx(next(first_events))


def test_without_context_that_is_a_guess(tmp_path_factory):
    result = train("demo_dnc", tmp_path_factory, memory={"context": False}, train=CONTROL)
    assert (
        0.3 <= accuracy(result, {"same", "another"}) <= 0.6
    )  # It cannot tell a first event either.
    assert accuracy(result, COLOURS) >= 0.9
