import json
import subprocess
import sys

import pytest

from capera_jax.annotations.readers import read_annotations
from capera_jax.annotations.records import Event
from capera_jax.errors import InputError
from capera_jax.evaluation.summary import format_scores
from capera_jax.metrics import meteor
from capera_jax.metrics.baselines import blind_caption
from capera_jax.metrics.corpus import corpus_scores
from capera_jax.metrics.dense import activitynet_scores
from capera_jax.metrics.scoring import score

BOAT, MEN, FIRE = "a boat crosses the lake", "two men dig one hole", "smoke rises from tall trees"
PREDICTIONS = {"1": BOAT, "2": FIRE}
REFERENCES = {"1": [MEN, BOAT], "2": [MEN]}  # So one prediction of the two is right.


@pytest.fixture(autouse=True)
def no_java(monkeypatch):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)


@pytest.fixture
def write(tmp_path):
    """Saves each value as a line of JSON, under a name that says nothing of the format."""

    def write(*values, encoding="utf-8"):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.txt"
        path.write_text("\n".join(map(json.dumps, values)), encoding)
        return path

    return write


def timeline(*events, duration=10):
    spans, sentences = [event[:2] for event in events], [event[2] for event in events]
    return {"duration": duration, "timestamps": spans, "sentences": sentences}


def submission(**videos):
    return {
        "results": {
            name: [{"timestamp": [start, end], "sentence": text} for start, end, text in events]
            for name, events in videos.items()
        }
    }


@pytest.mark.parametrize("name", ["capera", "activitynet"])
def test_scores_are_the_official_scorers(real_data, name):
    folder = real_data / "reference_scores"
    expected = json.loads((folder / "expected.json").read_text())[name] | {"meteor": None}
    protocol, references = {
        "capera": ("corpus", real_data / "capera" / "CapERA_DATASET_test.json"),
        "activitynet": ("activitynet", sorted(folder.glob("activitynet_val_*.json"))),
    }[name]
    scores = score(folder / f"{name}_predictions.json", references, protocol=protocol)
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-3)


def test_the_blind_baseline_on_capera_scores_what_the_official_scorer_gave_it(real_data):
    folder = real_data / "capera"
    train, test = (read_annotations(folder / f"CapERA_DATASET_{s}.json") for s in ("train", "test"))
    caption = blind_caption(video.events[0].captions for video in train.values())
    scores = score(dict.fromkeys(test, caption), folder / "CapERA_DATASET_test.json")
    assert (scores["bleu_4"], scores["cider"]) == pytest.approx((6.6, 21.3), abs=0.05)


def test_the_blind_caption_is_the_most_central_not_the_most_frequent():
    near = [["red car on road"], ["red car on road today"], ["one red car on road"]]
    assert blind_caption([["boat"], ["boat"], *near, [MEN], [FIRE]]) == "red car on road"


@pytest.mark.parametrize("others", [[], [["van"]], [["red van"], ["."]]])
def test_a_blind_caption_is_found_among_few_captions_too_short_for_some_n_grams(others):
    assert blind_caption([["red car"], ["red car"], *others]) == "red car"


def test_the_interval_is_the_binomials_and_ignores_order():
    references = {str(n): [f"a{n} b{n} c{n} d{n}"] for n in range(400)}
    predictions = {name: texts[0] if int(name) % 2 else "x" for name, texts in references.items()}
    scores = corpus_scores(predictions, references)
    assert scores["cider"] == pytest.approx(500)
    assert scores["cider_interval"] == pytest.approx([500 - 1.96 * 25, 500 + 1.96 * 25], abs=7)
    assert scores["distinct"] == 201 / 400
    assert corpus_scores(predictions, dict(reversed(references.items()))) == scores


def test_a_tiny_set_is_scored_with_a_warning(caplog):
    assert corpus_scores({"a": BOAT}, {"a": [BOAT]})["cider"] == 0
    assert "only 1 " in caplog.text


ROWS = [{"image_id": int(n), "caption": text} for n, texts in REFERENCES.items() for text in texts]
ERA = [{"video_id": n, "annotation": {"English_caption": t}} for n, t in REFERENCES.items()]
METADATA = [{"file_name": n, "split": "val", "captions": t} for n, t in REFERENCES.items()]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "lines",
    [
        [{"images": [{"id": 1, "file_name": "x.jpg"}], "annotations": ROWS}],
        [ROWS],
        [{"ERA_caption": ERA}],
        METADATA,
        [METADATA],
        [REFERENCES],
    ],
)
def test_references_are_recognised_by_content(write, lines, encoding):
    results = [{"image_id": int(name), "caption": text} for name, text in PREDICTIONS.items()]
    scores = score(write(results, encoding=encoding), str(write(*lines, encoding=encoding)))
    assert (scores["rouge_l"], scores["count"]) == (50, 2)


def test_split_chooses_rows_of_metadata(write):
    path = write(*METADATA, {"file_name": "3", "split": "train", "caption": FIRE})
    assert score(PREDICTIONS, path, split="validation")["count"] == 2
    with pytest.raises(InputError, match=r"no prediction: 3.*--split"):
        score(PREDICTIONS, path)
    with pytest.raises(InputError, match=r"no split 'test'.*train, val"):
        score(PREDICTIONS, path, split="test")


@pytest.mark.parametrize("name", ["metadata.csv", "references.txt"])
def test_references_may_be_a_spreadsheet(tmp_path, name):
    rows = ["Flights", "File Name;Split;Text", f"1;val;{MEN}", f"1;val;{BOAT}", f"2;val;{MEN}"]
    (tmp_path / name).write_text("\r\n".join([*rows, f"3;train;{FIRE}"]), "utf-16")
    expected = score(PREDICTIONS, REFERENCES) | {"seen_in_train": 0}
    assert score(PREDICTIONS, tmp_path / name, split="val") == expected


def test_references_may_be_a_folder_with_the_ids_that_training_gives(tmp_path):
    for split, caption in (("train", FIRE), ("test", BOAT)):
        (tmp_path / split).mkdir()
        (tmp_path / split / "metadata.csv").write_text(f"file_name,text\na.mp4,{caption}")
    assert score({"test/a.mp4": BOAT}, tmp_path, split="test")["rouge_l"] == 100


def test_several_files_pool_their_captions(write):
    assert score(PREDICTIONS, [write(REFERENCES), write({"2": FIRE})])["rouge_l"] == 100


def test_ids_match_however_they_are_spelled():
    predictions = {7: BOAT, "Fire_001 .mp4": FIRE, "clips\\a.mp4": MEN}
    references = {"7": BOAT, "Fire_001.mp4": [FIRE], "clips/a.mp4": [MEN]}
    assert score(predictions, references)["rouge_l"] == 100


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        ({"1": BOAT, "9": MEN}, REFERENCES, r"no prediction: 2\. .*no reference: 9"),
        (ROWS, REFERENCES, "1 must have one caption, not 2"),
        ({"1": BOAT, "./1": MEN}, REFERENCES, "1 occurs more than once"),
        ({"1": None, "2": MEN}, REFERENCES, "1: captions must be a string"),
        ([{"id": 1, "text": MEN}], REFERENCES, "entry 1: expected"),
        ([], REFERENCES, "no captions to score"),
        (PREDICTIONS, {"1": [], "2": [MEN]}, "1 must have one or more captions"),
        (PREDICTIONS, submission(v=[(0, 1, MEN)]), "swapped"),
        ({"results": {"v": [{"timestamp": [1], "sentence": MEN}]}}, REFERENCES, "v: expected"),
    ],
)
def test_mistakes_in_files_are_named(write, predictions, references, message):
    with pytest.raises(InputError, match=message):
        score(write(predictions), write(references))


def test_predictions_on_lines_get_an_error_that_shows_the_format(write):
    with pytest.raises(InputError, match=r"line 2.*one JSON value.*image_id"):
        score(write(*ROWS), REFERENCES)


def test_a_broken_line_is_named(tmp_path):
    path = tmp_path / "metadata.jsonl"
    path.write_text("".join(f"{json.dumps(row)}\n" for row in METADATA) + '{"file_name": ')
    with pytest.raises(InputError, match="line 3: not valid JSON"):
        score(PREDICTIONS, path)


AS_WRITTEN = [(6, 10.5, BOAT), (4, 2, MEN), (6, 10.2, FIRE), (0, 1 / 3, "rain falls")]
REPAIRED = [(0, 0.33, "rain falls"), (2, 4, MEN), (6, 10, BOAT), (6, 10, FIRE)]


@pytest.mark.parametrize("events", [AS_WRITTEN, REPAIRED])
def test_events_pair_by_span_whether_repaired_rounded_or_shared(write, events):
    scores = score(write(submission(v=events)), write({"v": timeline(*AS_WRITTEN)}))
    assert (scores["rouge_l"], scores["count"]) == (100, 4)


def test_timed_rows_of_metadata_pair_with_spans_cut_to_the_video(write):
    rows = [
        {"file_name": "v", "start": 0, "end": 4, "caption": BOAT},
        {"file_name": "v", "start": 4, "caption": MEN},
        {"file_name": "w", "caption": FIRE},
    ]
    predictions = submission(v=[(4, 9, MEN), (0, 4, BOAT)], w=[(0, 5, FIRE)])
    assert score(predictions, write(*rows))["rouge_l"] == 100


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([(0, 5, BOAT)], "no prediction for the event from 0 s to 4 s"),
        ([(0, 4, BOAT), (5, 6, MEN)], "no reference left for the event from 5 s to 6 s"),
    ],
)
def test_other_spans_are_sent_to_the_other_protocol(write, events, message):
    with pytest.raises(InputError, match=f"{message}.*--protocol=activitynet"):
        score(submission(v=events), write({"v": timeline((0, 4, BOAT))}))


def test_two_annotations_of_one_video_are_sent_to_the_other_protocol(write):
    files = [write({"v": timeline((0, end, BOAT))}) for end in (4, 5)]
    with pytest.raises(InputError, match=r"different events.*--protocol=activitynet"):
        score(submission(v=[(0, 4, BOAT)]), files)


def test_a_missing_video_is_refused_unless_declared_and_scores_zero_officially(write):
    references = write({"v": timeline((0, 4, BOAT)), "w": timeline((0, 4, MEN))})
    predictions = submission(v=[(0, 4, BOAT)])
    with pytest.raises(InputError, match=r"no prediction: w.*left_out"):
        score(predictions, references)
    predictions["left_out"] = ["w"]
    scores = score(predictions, references)
    assert (scores["rouge_l"], scores["count"], scores["left_out"]) == (100, 1, 1)
    scores = score(predictions, references, protocol="activitynet")
    assert (scores["rouge_l"], scores["count"]) == (50, 2)


def test_the_official_protocol_pairs_by_overlap_in_every_file():
    files = [{"v": [Event(0, 10, (BOAT,))]}, {"v": [Event(0, 5, (MEN,))]}]
    # An IoU of one half falls just short of 0.5, so the wrong partner counts at 0.3 alone.
    scores = activitynet_scores({"v": [Event(0, 10, (f"{BOAT}é",))]}, files)
    assert scores["rouge_l"] == pytest.approx((50 + 3 * 100) / 4)


def test_the_official_protocol_counts_a_thousand_predictions_even_without_partners():
    right, stray = Event(0, 1, (BOAT,)), Event(5, 6, (BOAT,))
    scores = activitynet_scores({"v": [right, *[stray] * 999, right]}, [{"v": [right]}])
    assert scores["rouge_l"] == pytest.approx(100 / 1000)


def test_the_official_protocol_refuses_clips_and_unrelated_videos(write):
    with pytest.raises(InputError, match="needs timed events"):
        score(PREDICTIONS, REFERENCES, protocol="activitynet")
    with pytest.raises(InputError, match="no prediction: w"):
        references = write({"w": timeline((0, 4, BOAT))})
        score(submission(v=[(0, 4, BOAT)]), references, protocol="activitynet")


def test_the_table_has_a_row_for_each_entry():
    scores = corpus_scores(PREDICTIONS, REFERENCES)
    baseline = {"cider": 21.28, "caption": MEN, "activitynet": {"cider": 30.8}}
    table = format_scores(scores | {"blind": baseline, "activitynet": {"cider": 29.7}})
    header, ours, blind, official, official_blind, *notes = (
        line.split() for line in table.splitlines()
    )
    assert dict(zip(header, ours[2:], strict=True)).items() >= {
        ("ROUGE-L", "50.00"),
        ("METEOR", "-"),
    }
    assert (blind[0], blind[-2]) == ("blind", "21.28")
    assert (official[0], official[-2]) == ("activitynet", "29.70")
    assert (official_blind[0], official_blind[-2]) == ("blind", "30.80")
    assert MEN in " ".join(notes[-1])


def test_scoring_does_not_import_jax():
    code = "import sys, capera_jax.metrics.scoring; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
