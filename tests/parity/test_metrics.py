"""Our tokens and scores against pycocoevalcap's, with Java."""

import json
import random
import re
import shutil

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor

from benchmarks.metrics import peer_scores, peer_tokens
from capera_jax.annotations.readers import read_annotations
from capera_jax.annotations.records import Event
from capera_jax.metrics import meteor
from capera_jax.metrics.corpus import caption_statistics, corpus_scores, metrics_from_statistics
from capera_jax.metrics.pairing import Prediction
from capera_jax.metrics.scoring import score
from capera_jax.text.ptb import tokenize
from tests.support.ptb_cases import CASES

pytestmark = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")


@pytest.fixture(scope="module", autouse=True)
def one_meteor(tmp_path_factory):
    """Every test runs the scorer from a folder whose name it cannot cope with by itself."""
    folder = tmp_path_factory.mktemp("install") / "my packagés"
    shutil.copytree(meteor.find_jar().parent, folder)
    with pytest.MonkeyPatch.context() as patch, meteor.one_process():
        patch.setattr(meteor, "find_jar", lambda: folder / "meteor-1.5.jar")
        yield
    shutil.rmtree(folder)


def java_tokens(texts):
    return peer_tokens({"": texts})[0][""]


def disagreements(texts):
    pairs = zip(texts, java_tokens(texts), strict=True)
    return [text for text, tokens in pairs if " ".join(tokenize(text)) != tokens]


def captions_in(folder):
    videos = [video for path in folder.glob("*.json") for video in read_annotations(path).values()]
    return [text for video in videos for event in video.events for text in event.captions]


def test_the_recorded_tokens_are_javas():
    assert java_tokens(list(CASES)) == list(CASES.values())


def test_tokens_agree_on_every_capera_caption(real_data):
    texts = captions_in(real_data / "capera")
    assert len(texts) == 5 * 2864
    assert disagreements(texts) == []


def test_tokens_agree_on_nearly_all_of_activitynet(real_data):
    texts = captions_in(real_data / "activitynet")
    assert len(texts) > 70_000
    assert len(disagreements(texts)) <= len(texts) / 1000


def awkward_corpus():
    """Short, repetitive, empty and oddly punctuated captions, with 1 to 4 references each."""
    rng = random.Random(0)
    words = ["the", "dog", "dogs", "runs", "running", "(fast)", "can't", "3 1/2", "café", "|||"]
    words += ["t-shirt", "U.S.", "Ελλάδα"]  # METEOR's normaliser changes these.

    def caption(shortest):
        return " ".join(rng.choices(words, k=rng.randint(shortest, 12)))

    references = {str(n): [caption(1) for _ in range(rng.randint(1, 4))] for n in range(200)}
    return {name: caption(0) for name in references} | {"0": "", "1": "dog\nruns"}, references


def test_metrics_agree_on_awkward_captions():
    predictions, references = awkward_corpus()
    expected = peer_scores(predictions, references)
    sides = peer_tokens(references, {name: [text] for name, text in predictions.items()})
    expected["meteor"] = 100 * Meteor().compute_score(*sides)[0]
    scores = corpus_scores(predictions, references)
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-9)


def test_tallies_give_the_scores_of_each_caption_and_of_any_choice_of_them():
    predictions, references = awkward_corpus()
    predictions["2"] = references["2"][0]  # METEOR pools a perfect match in a way of its own.
    pairs = [Prediction(n, Event(0, 1, tuple(references[n])), predictions[n]) for n in references]
    [rows] = caption_statistics([pairs])
    each = [metrics_from_statistics(row) for row in rows.tolist()]
    sides = peer_tokens(references, {name: [text] for name, text in predictions.items()})
    java = Meteor()
    expected = {
        "meteor": java.compute_score(*sides)[1],
        "cider": Cider().compute_score(*sides)[1],
        "bleu_4": Bleu().compute_score(*sides)[1][3],
    }
    for key, theirs in expected.items():
        assert [row[key] / 100 for row in each] == pytest.approx(list(theirs), abs=1e-9)

    chosen = [2, 2, 5, 7, 7, 7, 30]
    resample = [{n: side[str(place)] for n, place in enumerate(chosen)} for side in sides]
    ours = metrics_from_statistics(rows[chosen].sum(axis=0).tolist())
    assert ours["meteor"] == pytest.approx(100 * java.compute_score(*resample)[0])
    assert ours["bleu_4"] == pytest.approx(100 * Bleu().compute_score(*resample)[0][3])


@pytest.mark.parametrize("name", ["capera", "activitynet", "activitynet_dense"])
def test_scores_with_meteor_are_the_official_scorers(real_data, name):
    folder = real_data / "reference_scores"
    expected = json.loads((folder / "expected.json").read_text())[name]
    protocol, references = {
        "capera": ("corpus", real_data / "capera" / "CapERA_DATASET_test.json"),
        "activitynet": ("activitynet", sorted(folder.glob("activitynet_val_*.json"))),
    }[name.removesuffix("_dense")]
    scores = score(folder / f"{name}_predictions.json", references, protocol=protocol)
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-3)


def test_paragraphs_score_as_their_words_do_in_pycocoevalcap(real_data):
    """The scorer behind the published figures keeps a to z, and hands the rest to this one."""
    folder = real_data / "reference_scores"
    predictions = folder / "activitynet_dense_predictions.json"
    files = sorted(folder.glob("activitynet_val_*.json"))

    def paragraph(timed):
        text = " ".join(text for _, text in sorted(timed, key=lambda event: event[0][0]))
        return " ".join(re.findall(r"[^\W\d_]+", text.lower()))

    references = {}
    for path in files:
        for name, video in json.loads(path.read_text()).items():
            timed = zip(video["timestamps"], video["sentences"], strict=True)
            references.setdefault(name, []).append(paragraph(timed))
    results = json.loads(predictions.read_text())["results"]
    said = {
        name: [paragraph((row["timestamp"], row["sentence"]) for row in results.get(name, []))]
        for name in references
    }
    expected = {
        "bleu_4": 100 * Bleu().compute_score(references, said)[0][3],
        "cider": 100 * Cider().compute_score(references, said)[0],
    }
    scores = score(predictions, files, protocol="paragraph")
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-6)
