"""How a run scores a split, with a stand-in for the model."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import capera_jax
from capera_jax.annotations.records import Event, Example
from capera_jax.data.datasets import Dataset
from capera_jax.data.layouts import Clips, clip_items
from capera_jax.derived import Derived
from capera_jax.metrics import meteor, scoring
from capera_jax.runs.scorer import Scorer
from capera_jax.sharding import make_mesh
from tests.commands import split_of

TRUTHS = [f"a{n} b{n} c{n} d{n}" for n in range(6)]
GUESSES = [*TRUTHS[:3], *["the same words"] * 3]


def evaluate(output, batch_size=1):
    examples = [Example(str(n), "", 1, (Event(0, 1, (text,)),)) for n, text in enumerate(TRUTHS)]
    splits = dict.fromkeys(["train", "test"], split_of(examples))
    predictor = SimpleNamespace(
        batch_size=batch_size,
        mesh=make_mesh(),
        encode=lambda _, inputs: (np.asarray(inputs), None),
        describe=lambda _, contexts: ((GUESSES[n], 0.0) for [n] in contexts),
    )
    dataset = Dataset("folder", "", splits, {}, None, {}, Derived(output))
    layout = Clips(clip_items(examples, [1] * 6), lambda item: np.array([item.index]))
    scorer = Scorer(capera_jax.get_config("demo"), dataset, predictor)
    return scorer.evaluate({}, 0, "test", layout, output)[0]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_split_is_scored_whole_whatever_the_batch_size(batch_size, tmp_path, monkeypatch):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)
    scores = evaluate(tmp_path, batch_size)
    assert scores["cider"] == pytest.approx(500)  # Alone, each caption would score 0.
    assert (scores["meteor"], scores["distinct"]) == (None, 4 / 6)


def test_predictions_are_saved_before_any_metric_runs(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(scoring, "corpus_scores", interrupt)
    with pytest.raises(KeyboardInterrupt):
        evaluate(tmp_path)
    saved = json.loads((tmp_path / "predictions" / "test.json").read_text())
    assert [row["caption"] for row in saved] == GUESSES
