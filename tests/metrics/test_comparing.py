"""Checks each clip's scores, and the test of whether two runs differ."""

import csv
import json

import numpy as np
import pytest
from scipy import stats

import capera_jax
from capera_jax.annotations.records import Event
from capera_jax.metrics import meteor, significance
from capera_jax.metrics.comparison import compare
from capera_jax.metrics.corpus import cider_per_caption
from capera_jax.metrics.overlap import METRICS
from capera_jax.metrics.pairing import Prediction
from capera_jax.metrics.significance import against_best
from tests.support.commands import refused, render, succeed

WORDS = [f"word{number}" for number in range(14)]
WITHOUT_METEOR = [key for key in METRICS if key != "meteor"]


@pytest.fixture(autouse=True)
def without_meteor(monkeypatch):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)


def truths(count, seed=0):
    random = np.random.default_rng(seed)
    return {f"v{n}": [" ".join(random.choice(WORDS, 8)) for _ in range(3)] for n in range(count)}


def run(references, right, seed):
    """Simulates a model that gets each word of the first reference right with this chance."""
    random = np.random.default_rng(seed)

    def guess(word):
        return word if random.random() < right else random.choice(WORDS)

    return {name: " ".join(map(guess, texts[0].split())) for name, texts in references.items()}


@pytest.fixture
def write(tmp_path):
    def save(name, content):
        (tmp_path / name).write_text(json.dumps(content))
        return tmp_path / name

    return save


def test_with_no_difference_every_metric_rejects_about_one_time_in_twenty(monkeypatch):
    monkeypatch.setattr(significance, "RESAMPLES", 100)
    references, rejected = truths(30), []
    for trial in range(400):
        a, b = (run(references, 0.7, [trial, side]) for side in range(2))
        scores = compare(a, b, references, None).scores
        rejected.append([scores[key]["p_value"] < 0.05 for key in WITHOUT_METEOR])
    # Of 400 trials at 5%, 99.7% of counts lie between 8 and 34.
    assert all(8 <= count <= 34 for count in np.sum(rejected, axis=0))


@pytest.mark.parametrize("videos", [5, 40])
def test_events_of_one_video_count_as_one_piece_of_evidence(videos, monkeypatch):
    monkeypatch.setattr(significance, "RESAMPLES", 100)
    random, owners = np.random.default_rng(0), np.arange(videos).repeat(10)
    by_video, by_event = 0, 0
    for _ in range(600):
        scores = random.normal(size=(2, videos))[:, owners] + random.normal(size=(2, len(owners)))
        by_video += significance.paired_mean_test(scores, owners)["p_value"] < 0.05
        by_event += significance.paired_mean_test(scores, np.arange(len(owners)))["p_value"] < 0.05
    assert 15 <= by_video <= 47
    assert by_event > 150


def test_on_a_mean_it_agrees_with_scipys_paired_tests():
    random = np.random.default_rng(0)
    a = random.exponential(size=300)
    b = a + random.normal(0.05, 0.5, 300)
    ours = significance.paired_mean_test(np.stack([a, b]), np.arange(300))
    theirs = stats.bootstrap([b - a], np.mean, rng=0).confidence_interval
    assert ours["interval"] == pytest.approx(theirs, abs=0.005)
    assert ours["p_value"] == pytest.approx(stats.ttest_rel(b, a).pvalue, rel=0.2)


def test_compare_gives_b_less_a_for_each_metric(write):
    references = truths(60)
    a, b = run(references, 0.5, 1), run(references, 0.8, 2)
    files = [f"--predictions={write('a.json', a)}", f"--predictions={write('b.json', b)}"]
    files.append(f"--references={write('r.json', references)}")
    scores = json.loads(succeed("compare", *files, "--format=json").out)
    of_a, of_b = (capera_jax.score(side, references) for side in (a, b))
    for key in WITHOUT_METEOR:
        low, high = scores[key]["interval"]
        assert scores[key]["difference"] == pytest.approx(of_b[key] - of_a[key])
        assert 0 < low < scores[key]["difference"] < high and scores[key]["p_value"] < 0.001
    assert scores["meteor"] is None
    assert "B is better" in succeed("compare", *files).out
    assert "B is worse" in succeed("compare", *files[::-1]).out
    same = compare(a, a, references, None).scores["cider"]
    assert (same["difference"], same["interval"], same["p_value"]) == (0, [0, 0], 1)


def test_a_submissions_events_are_resampled_by_video():
    def submission(*texts):
        return [{"timestamp": [n, n + 1], "sentence": text} for n, text in enumerate(texts)]

    good, bad = [f"w{n} x{n} y{n} z{n}" for n in range(20)], ["no such words"] * 20
    spans = [[n, n + 1] for n in range(20)]
    references = {v: {"duration": 20, "timestamps": spans, "sentences": good} for v in "pq"}
    references["r"] = {"duration": 20, "timestamps": spans, "sentences": good[::-1]}
    a = {"results": {v: submission(*bad) for v in "pqr"}}
    b = {"results": a["results"] | {"p": submission(*good)}}
    scores = compare(a, b, references, None).scores
    assert (scores["count"], scores["videos"]) == (60, 3)
    assert scores["rouge_l"]["p_value"] == pytest.approx(0.42, abs=0.03)  # Student's, of 1, 0, 0.


def test_the_page_shows_where_the_runs_differ_most(write, tmp_path):
    references = {f"{name}.mp4": texts for name, texts in truths(30).items()}
    write("metadata.jsonl", [{"file_name": n, "captions": t} for n, t in references.items()])
    render(tmp_path / "v3.mp4", "red")
    a = run(references, 0.5, 1) | {"v3.mp4": "<script>", "v4.mp4": references["v4.mp4"][0]}
    b = a | {"v3.mp4": references["v3.mp4"][0], "v4.mp4": "nothing", "v5.mp4": a["v5.mp4"] + " x"}
    command = ["compare", f"--predictions={write('a', a)}", f"--predictions={write('b', b)}"]
    command += [f"--references={tmp_path}", f"--output={tmp_path / 'page.html'}"]
    for _ in range(2):
        succeed(*command)
    _, for_b, for_a = (tmp_path / "page.html").read_text().split("<h2>")
    assert "v3.mp4" in for_b and "&lt;script&gt;" in for_b and for_b.count("<img") == 4
    assert for_a.index("v4.mp4") < for_a.index("v5.mp4") and "v6.mp4" not in for_a
    assert "did not write it" in refused(*command[:-1], f"--output={tmp_path / 'a'}")


def test_runs_that_cannot_be_paired_are_refused(write):
    references = write("r", truths(3))
    a, b = write("a", run(truths(3), 1, 0)), write("b", run(truths(2), 1, 0))
    command = ["compare", f"--references={references}", f"--predictions={a}"]
    assert "twice" in refused(*command)
    assert "in only one: v2" in refused(*command, f"--predictions={b}")
    with pytest.raises(capera_jax.InputError, match="One video"):
        compare({"a": "x"}, {"a": "y"}, {"a": "x"}, None)


def per_clip(write, predictions, references, *flags):
    table = write("p.json", predictions).with_name("clips.csv")
    sides = f"--predictions={table.with_name('p.json')}", f"--references={write('r', references)}"
    result = succeed("score", *sides, f"--per_clip={table}", "--format=json", *flags)
    return list(csv.DictReader(table.read_text().splitlines())), json.loads(result.out)


def test_each_clips_scores_make_up_the_splits(write):
    references = truths(20)
    predictions = run(references, 0.6, 0) | {"v0": references["v0"][1], "v1": "=SUM(A1)"}
    rows, scores = per_clip(write, predictions, references)
    assert [row["id"] for row in rows] == list(references)
    for key in ("cider", "rouge_l"):
        assert np.mean([float(row[key]) for row in rows]) == pytest.approx(scores[key])
    assert float(rows[0]["bleu_4"]) == pytest.approx(100)
    assert (rows[1]["caption"], rows[1]["meteor"]) == ("'=SUM(A1)", "")


@pytest.mark.parametrize(("protocol", "key"), [("activitynet", "recall"), ("paragraph", "rouge_l")])
def test_the_other_protocols_give_a_row_for_each_video(write, protocol, key):
    video = {"duration": 9, "timestamps": [[0, 4]], "sentences": ["a boat sails by"]}
    predictions = {"results": {"a": [{"timestamp": [0, 4], "sentence": "a boat sails by"}]}}
    rows, scores = per_clip(write, predictions, {"a": video, "b": video}, f"--protocol={protocol}")
    assert [(row["id"], float(row[key])) for row in rows] == [("a", 100), ("b", 0)]
    assert scores[key] == 50


def test_score_says_how_many_references_occur_in_train(write):
    rows = [("a", "train", ["A boat.", "a car"]), ("b", "test", ["a boat", "a fire", "a road"])]
    rows += [("c", "test", ["smoke"]), ("d", "val", ["smoke"])]
    path = write("m.json", [{"file_name": n, "split": s, "captions": c} for n, s, c in rows])
    assert capera_jax.score({"b": "x", "c": "y"}, path, split="test")["seen_in_train"] == 1 / 4


def seeds(references, *rights):
    events = {name: Event(0, 1, tuple(texts)) for name, texts in references.items()}
    runs = (run(references, right, round(1000 * right)) for right in rights)
    return [[Prediction(name, events[name], text) for name, text in r.items()] for r in runs]


def test_a_row_differs_from_the_best_only_beyond_videos_and_seeds():
    references = truths(150)
    best, close = seeds(references, 0.8, 0.801, 0.802), seeds(references, 0.79, 0.791, 0.803)
    erratic, worse = seeds(references, 0.4, 0.7, 0.85), seeds(references, 0.6, 0.601, 0.602)
    of_worse, of_best, of_erratic = against_best([worse, best, erratic])
    assert of_best is None and of_worse.p_value < 0.05 < of_erratic.p_value
    assert of_erratic.over_videos["p_value"] < 0.05  # The videos alone would tell them apart.
    [of_close] = filter(None, against_best([close, best]))
    assert of_close.p_value > 0.05
    assert against_best([best, seeds(truths(150, seed=1), 0.8, 0.8, 0.8)]) == []


def test_an_ablation_is_never_the_best_and_is_tested_against_its_plain_row():
    references = truths(150)
    rows = [seeds(references, share, share + 0.01) for share in (0.6, 0.4, 0.9)]
    means = [cider_per_caption(row).mean() for row in rows]
    best, of_plain, of_ablation = against_best(rows, {2: 1})
    assert best is None
    assert of_plain.over_videos["difference"] == pytest.approx(means[1] - means[0])
    assert of_ablation.over_videos["difference"] == pytest.approx(means[2] - means[1])


def test_rows_of_the_same_trained_models_are_paired_by_seed():
    references = truths(150)
    plain, ablated = seeds(references, 0.5, 0.7, 0.9), seeds(references, 0.3, 0.5, 0.7)
    ciders = [cider_per_caption(row).mean(axis=1) for row in (plain, ablated)]
    _, paired = against_best([plain, ablated], {1: 0})
    _, apart = against_best([plain, ablated])
    gaps = ciders[1] - ciders[0]
    t = abs(gaps.mean()) / (gaps.std(ddof=1) / 3**0.5)
    assert paired.p_over_seeds == pytest.approx(1 - t / (2 + t * t) ** 0.5)  # Student's, with 2 df.
    assert paired.p_over_seeds < apart.p_over_seeds
    assert paired.over_videos["difference"] == pytest.approx(gaps.mean())
