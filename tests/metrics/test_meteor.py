"""Checks our code around METEOR with a stand-in for Java. The parity tests run the real one."""

import os
import sys

import pytest

from capera_jax.annotations.records import Event
from capera_jax.metrics import meteor
from capera_jax.metrics.corpus import corpus_scores
from capera_jax.metrics.dense import activitynet_scores, scores_by_video

# Speaks the scorer's protocol, and scores the share of samples that copy a reference.
FAKE_JAVA = """
import os, sys, time
if "-cp" in sys.argv:  # The normaliser.
    {normaliser_fault}
    sys.exit(print("[0.001s][warning]", sys.stdin.read().replace("-", " "), sep="\\n", end=""))
log = open(os.environ["FAKE_LOG"], "a", buffering=1)
print("START", os.getpid(), file=log)
{fault}
for line in sys.stdin:
    log.write(line)
    command, *fields = (field.strip() for field in line.split("|||"))
    if command == "SCORE":
        print(float(fields[-1] in fields[:-1]), 1.0, flush=True)
    else:
        scores = [float(field.split()[0]) for field in fields]
        print(*scores, sum(scores) / len(scores), sep="\\n", flush=True)
"""
PREDICTIONS = {"a": "A boat.", "b": "a car"}
REFERENCES = {"a": ["a ship", "a boat"], "b": ["a bus"]}


@pytest.fixture
def install(tmp_path, monkeypatch):
    package = tmp_path / "site packages" / "pycocoevalcap"
    (package / "meteor").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "meteor" / "meteor-1.5.jar").touch()
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.delitem(sys.modules, "pycocoevalcap", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    return package


@pytest.fixture
def java(install, tmp_path, monkeypatch):
    """Puts the stand-in on the PATH, and returns the file in which it records its input."""

    def make(fault="", normaliser_fault=""):
        (tmp_path / "fake.py").write_text(
            FAKE_JAVA.format(fault=fault, normaliser_fault=normaliser_fault)
        )
        script = f'#!/bin/sh\nexec "{sys.executable}" -S "{tmp_path / "fake.py"}" "$@"\n'
        (tmp_path / "java").write_text(script)
        (tmp_path / "java").chmod(0o755)
        monkeypatch.setenv("FAKE_LOG", str(tmp_path / "log"))
        return tmp_path / "log"

    return make


def complaints(caplog):
    return [record.message for record in caplog.records if record.name == meteor.__name__]


def assert_stopped(log):
    with pytest.raises(ProcessLookupError):
        os.kill(int(log.read_text().split()[1]), 0)


def test_without_java_the_rest_is_scored_and_one_line_says_how_to_get_meteor(install, caplog):
    with meteor.one_process():
        corpus_scores(PREDICTIONS, REFERENCES)
        scores = corpus_scores(PREDICTIONS, REFERENCES)
    assert scores["meteor"] is None
    assert scores["bleu_1"] == pytest.approx(75)
    [line] = complaints(caplog)
    assert "no java" in line
    assert 'pip install ".[meteor]"' in line


def test_without_the_extra_java_is_not_started(java, install, caplog):
    log = java()
    (install / "meteor" / "meteor-1.5.jar").unlink()
    assert corpus_scores(PREDICTIONS, REFERENCES)["meteor"] is None
    assert "not installed" in complaints(caplog)[0]
    assert not log.exists()


def test_one_process_serves_a_whole_evaluation_and_then_stops(java):
    log = java()
    truth = {"u": [Event(0, 4, ("a boat",))], "v": [Event(0, 4, ("a bus",))]}
    # The first video is right at the two lower thresholds, and the second never.
    guesses = {"u": [Event(0, 2.4, ("a boat",))], "v": [Event(0, 4, ("a car",))]}
    with meteor.one_process():
        assert corpus_scores(PREDICTIONS, REFERENCES)["meteor"] == 50
        assert activitynet_scores(guesses, [truth])["meteor"] == 25
    assert log.read_text().count("START") == 1
    assert_stopped(log)


def test_soda_c_matches_in_order_and_java_hears_each_pair_once(java):
    log = java()
    truth = [Event(0, 4, ("a boat",)), Event(4, 8, ("a bus",)), Event(8, 12, ("a car",))]
    # The boat is told twice and counts once, the bus has an IoU of a half, and the car is wrong.
    found = [Event(4, 6, ("a bus",)), *[Event(0, 4, ("a boat",))] * 2, Event(8, 12, ("a van",))]
    scores = activitynet_scores({"u": found, "v": found}, [{"u": truth, "v": truth}] * 2)
    assert scores["soda_c"] == pytest.approx(100 * 2 * 1.5 / 7)
    heard = [line for line in log.read_text().splitlines() if line.startswith("SCORE")]
    assert len(heard) == len(set(heard))


def test_line_breaks_separators_and_empty_captions_keep_their_fields(java):
    log = java()
    predictions = {"a": "a\r\nboat", "b": "up ||| down", "c": ""}
    references = {"a": ["a\u2028boat"], "b": ["up", "left|||right"], "c": ["a bus"]}
    assert corpus_scores(predictions, references)["meteor"] == pytest.approx(100 / 3)
    assert log.read_text().splitlines()[1:4] == [
        "SCORE ||| a boat ||| a boat",
        "SCORE ||| up ||| left | | | right ||| up | | | down",
        "SCORE ||| a bus ||| ",
    ]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("time.sleep(600)", "no answer for 2 seconds"),
        ("sys.exit('OutOfMemoryError: heap')", "stopped early. OutOfMemoryError: heap"),
        ("print('Error: bad input', flush=True)", "Error: bad input"),
    ],
)
def test_a_failing_scorer_costs_only_meteor(java, monkeypatch, caplog, fault, reason):
    log = java(fault)
    if "sleep" in fault:
        monkeypatch.setattr(meteor, "TIMEOUT", 2)
    captions = {str(n): f"boat {n} " + "sails " * 50 for n in range(300)}  # Overfills a pipe.
    scores = corpus_scores(captions, {name: [text] for name, text in captions.items()})
    assert scores["meteor"] is None
    assert scores["rouge_l"] == pytest.approx(100)
    [line] = complaints(caplog)
    assert reason in line
    assert_stopped(log)


def test_the_scorer_hears_what_the_normaliser_made(java):
    log = java()
    assert corpus_scores({"a": "a t-shirt"}, {"a": ["a t shirt", "x-ray"]})["meteor"] == 100
    assert "SCORE ||| a t shirt ||| x ray ||| a t shirt" in log.read_text()


@pytest.mark.parametrize("score", [activitynet_scores, scores_by_video])
def test_the_normaliser_starts_once_however_many_videos_there_are(java, tmp_path, score):
    starts = tmp_path / "starts"
    java(normaliser_fault=f"print('started', file=open({str(starts)!r}, 'a'), flush=True)")
    # The second event overlaps too little for the caption scores, so only SODA_c reads it.
    truth = {name: [Event(0, 4, (f"a {name}",)), Event(4, 9, (f"no {name}",))] for name in "uvw"}
    found = {name: [Event(0, 4.5, (f"the {name}",))] for name in truth}
    score(found, [truth])
    assert starts.read_text() == "started\n"


@pytest.mark.parametrize("fault", ["sys.exit(1)", "sys.exit(0)", "time.sleep(600)"])
def test_a_failing_normaliser_costs_only_meteor(java, monkeypatch, caplog, fault):
    java(normaliser_fault=fault)
    monkeypatch.setattr(meteor, "TIMEOUT", 1)
    assert corpus_scores(PREDICTIONS, REFERENCES)["meteor"] is None
    assert len(complaints(caplog)) == 1


def test_javas_own_warnings_are_not_taken_for_answers(java):
    java("print('[0.001s][warning][os,container] cpuset'); print('x' * 200_000, file=sys.stderr)")
    assert corpus_scores(PREDICTIONS, REFERENCES)["meteor"] == 50


def test_nothing_is_written_into_the_install(java, install):
    java()
    before = {path: path.stat().st_mtime_ns for path in [install, *install.rglob("*")]}
    for path in before:
        path.chmod(0o555)
    assert corpus_scores(PREDICTIONS, REFERENCES)["meteor"] == 50
    assert {path: path.stat().st_mtime_ns for path in [install, *install.rglob("*")]} == before
