"""How a run scores a split, with a stand-in for the model."""

import json

import numpy as np
import pytest

from capera_jax.annotations.records import Event, Example
from capera_jax.data.layouts import Clips, clip_items
from capera_jax.metrics import meteor
from tests.commands import split_of
from tests.stand_ins import scorer

TRUTHS = [f"a{n} b{n} c{n} d{n}" for n in range(6)]
GUESSES = [*TRUTHS[:3], *["the same words"] * 3]


def evaluate(output, batch_size=1):
    examples = [Example(str(n), "", 1, (Event(0, 1, (text,)),)) for n, text in enumerate(TRUTHS)]
    layout = Clips(clip_items(examples, [1] * 6), lambda item: np.array([item.index]))

    def say(contexts):
        return (GUESSES[n] for [n] in contexts)

    stand_in = scorer(output, "demo", split_of(examples), layout, np.asarray, say, batch_size)
    return stand_in.evaluate(0, {}, output, report=False)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_split_is_scored_whole_whatever_the_batch_size(batch_size, tmp_path, monkeypatch):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)
    scores = evaluate(tmp_path, batch_size)
    assert scores["cider"] == pytest.approx(500)  # Alone, each caption would score 0.
    assert (scores["meteor"], scores["distinct"]) == (None, 4 / 6)


def test_predictions_are_saved_before_any_metric_runs(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("capera_jax.runs.scorer.corpus_scores", interrupt)
    with pytest.raises(KeyboardInterrupt):
        evaluate(tmp_path)
    saved = json.loads((tmp_path / "predictions" / "test.json").read_text())
    assert [row["caption"] for row in saved] == GUESSES
