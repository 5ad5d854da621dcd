"""Tests how a split is scored, with a stand-in for the model."""

import json

import numpy as np
import pytest

from capera_jax.annotations.records import Event, Example
from capera_jax.data.layouts import Clips, clip_items
from capera_jax.evaluation.result_files import ResultFiles
from capera_jax.metrics import meteor
from capera_jax.metrics.corpus import corpus_scores
from capera_jax.metrics.dense import activitynet_scores
from tests.support.commands import split_of
from tests.support.stand_ins import scorer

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

    monkeypatch.setattr("capera_jax.evaluation.prediction_scores.corpus_scores", interrupt)
    with pytest.raises(KeyboardInterrupt):
        evaluate(tmp_path)
    saved = json.loads((tmp_path / "predictions" / "test.json").read_text())
    assert [row["caption"] for row in saved] == GUESSES


def test_the_interval_draws_whole_videos():
    """Ten copies of each video's caption tell no more than one does."""

    def interval(copies):
        keys = {f"{n}#{copy}": n for n in range(6) for copy in range(copies)}
        predictions = {key: GUESSES[n] for key, n in keys.items()}
        references = {key: [TRUTHS[n]] for key, n in keys.items()}
        videos = {key: str(n) for key, n in keys.items()}
        return corpus_scores(predictions, references, meteor=False, videos=videos)["cider_interval"]

    assert interval(10) == pytest.approx(interval(1))


@pytest.mark.parametrize("text", ["лодка плывёт по реке", "小船在湖上行驶"])
def test_the_activitynet_protocol_scores_other_scripts(text, monkeypatch):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)
    videos = {"a": [Event(0, 4, (text,))]}
    assert activitynet_scores(videos, [videos])["bleu_4"] == pytest.approx(100)


def test_stored_scores_of_true_segments_lose_their_detection_scores(tmp_path):
    row = {"activitynet": {"cider": 3.0, "precision": 100, "recall": 100, "f1": 100}}
    stored = row | {"blind": row, "dense": {"f1": 40}, "settings": {"protocol": "", "step": 1}}
    results = ResultFiles(tmp_path, "test")
    results.write([], None, stored, None)
    scores = results.read_scores()
    assert scores["activitynet"] == scores["blind"]["activitynet"] == {"cider": 3.0}
    assert scores["dense"] == {"f1": 40}
