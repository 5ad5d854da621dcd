"""Checks detection, the matching behind SODA_c, and the paragraph protocol."""

import itertools
import json

import numpy as np
import pytest

from capera_jax.annotations.records import Event
from capera_jax.errors import InputError
from capera_jax.metrics import meteor
from capera_jax.metrics.dense import best_in_order, detection
from capera_jax.metrics.scoring import score
from tests.support.commands import succeed

BOAT, FIRE = "a boat sails up the river", "smoke rises over a field"


@pytest.fixture(autouse=True)
def no_java(monkeypatch):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)


def events(*spans):
    return [Event(start, end, ("",)) for start, end in spans]


def predictions_of(**videos):
    rows = {
        name: [{"timestamp": [start, start + 1], "sentence": text} for start, text in timed]
        for name, timed in videos.items()
    }
    return {"results": rows}


def test_detection_is_the_official_evaluators_and_soda_c_needs_meteor(real_data):
    folder = real_data / "reference_scores"
    expected = json.loads((folder / "expected.json").read_text())["activitynet_dense"]
    references = [f"--references={path}" for path in folder.glob("activitynet_val_*.json")]
    command = ["score", f"--predictions={folder / 'activitynet_dense_predictions.json'}"]
    command += [*references, "--protocol=activitynet"]
    scores = json.loads(succeed(*command, "--format=json").out)
    wanted = pytest.approx(expected | {"soda_c": None}, abs=1e-3)
    assert {key: scores[key] for key in expected} == wanted
    assert succeed(*command).out.splitlines()[-1].split()[2:6] == ["43.21", "49.83", "46.28", "-"]


def test_an_iou_must_be_above_a_threshold_and_a_video_without_predictions_scores_zero():
    truth = {"u": events((0, 4), (10, 14)), "v": events((0, 1))}
    scores = detection({"u": events((0, 2))}, [truth])  # Its IoU is 0.5, so it passes 0.3 alone.
    assert scores == pytest.approx({"precision": 1 / 8, "recall": 1 / 16, "f1": 1 / 12})


def test_precision_and_recall_each_take_their_own_reference_file():
    few, many = {"v": events((0, 1))}, {"v": events((0, 1), (2, 3), (4, 5), (6, 7))}
    assert detection({"v": events((0, 1), (2, 3))}, [few, many])["f1"] == 1


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (5, 3), (4, 4), (0, 2)], ids=str)
def test_the_matching_in_order_is_the_best_of_all(shape):
    gains = np.random.default_rng(0).random(shape) ** 3
    sums = [
        gains[list(rows), list(columns)].sum()
        for size in range(min(shape) + 1)
        for rows in itertools.combinations(range(shape[0]), size)
        for columns in itertools.combinations(range(shape[1]), size)
    ]
    assert best_in_order(gains) == pytest.approx(max(sums))


def test_a_file_of_paragraphs_is_a_reference(real_data):
    files = [real_data / "awkward" / name for name in ("submission.json", "paragraphs.json")]
    scores = score(*files, protocol="paragraph")
    assert (scores["bleu_4"], scores["protocol"]) == (pytest.approx(100), "paragraph")


def test_a_paragraph_is_in_order_of_time_and_only_its_letters_count(tmp_path):
    predictions = predictions_of(v=[(5, f"\x1b[1m{FIRE}\x1b[0m!"), (0, f"1. {BOAT.upper()}")])
    timed = {"v": {"duration": 9, "timestamps": [[4, 9], [0, 4]], "sentences": [FIRE, BOAT]}}
    (file := tmp_path / "val.json").write_text(json.dumps(timed))
    for references in ({"v": f"{BOAT}. {FIRE}."}, file):
        assert score(predictions, references, protocol="paragraph")["bleu_4"] == pytest.approx(100)
    assert score(predictions, {"v": f"{FIRE}. {BOAT}."}, protocol="paragraph")["bleu_4"] < 90


def test_the_references_choose_the_videos_whose_paragraphs_count(warnings):
    predictions = predictions_of(u=[(0, BOAT)], elsewhere=[(0, FIRE)])
    scores = score(predictions, {"u": BOAT, "v": FIRE}, protocol="paragraph")
    assert (scores["count"], scores["rouge_l"]) == (2, pytest.approx(50))
    assert "1 of 2 videos have no predictions" in warnings.text
    with pytest.raises(InputError, match="ids of the predictions and the references differ"):
        score(predictions, {"w": BOAT}, protocol="paragraph")
