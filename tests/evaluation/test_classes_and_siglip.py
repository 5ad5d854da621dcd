"""What `evaluate` adds for a set with labels, and with --siglip."""

import csv
import shutil
from unittest import mock

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import capera_jax
from capera_jax.catalogue.embedder_choice import open_embedder
from capera_jax.errors import MediaError
from capera_jax.evaluation.siglip_score import siglip_scores
from capera_jax.inference.embedder import Embedder
from capera_jax.media.video import Video
from tests.support.cards import film
from tests.support.commands import (
    CLIPS,
    cached,
    finish,
    flags,
    for_dnc,
    on_data,
    read,
    refused,
    start_hosts,
    succeed,
    without,
)
from tests.support.search_sets import frame_vectors, unit, write_metadata, write_noise_photos
from tests.support.siglip_files import write_siglip

MARKUP = "<b>fire</b> & =smoke"
LABELS = [MARKUP, MARKUP, MARKUP, "flood", ["flood", "boat"], None, "boat"]


def training(home, *more):
    fields = on_data(CLIPS, home / "photos") | {"cache_dir": home / "cache"}
    fields |= {"train.steps": 12, "train.learning_rate": 0.01, "train.checkpoint_every": 12}
    return "--config=timesformer", *flags(fields), f"--workdir={home}/run", *more


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on photos that have no labels yet, and the rows of their metadata."""
    home = tmp_path_factory.mktemp("classes")
    photos = home / "photos"
    rows = write_noise_photos(photos, len(LABELS)) + write_noise_photos(photos, 8, "train")
    write_metadata(photos, rows)
    # The toy's sentences point away from its pictures, so every score would be 0.
    tensors = load_file(path := write_siglip(home / "siglip") / "model.safetensors")
    save_file({k: -v if k.startswith("text_model.head") else v for k, v in tensors.items()}, path)
    with mock.patch.object(Embedder, "__init__", side_effect=AssertionError("It was not asked.")):
        succeed(*training(home))
    return home, rows


@pytest.fixture
def labelled(trained):
    home, rows = trained
    write_metadata(
        home / "photos", [r | {"label": x} for r, x in zip(rows, LABELS + [0] * 8, strict=True)]
    )
    yield home
    write_metadata(home / "photos", rows)


def evaluated(home, output, *more):
    result = succeed("evaluate", f"--model={home}/run", f"--output={output}", *more)
    return read(output / "scores/test.json"), result


def test_a_default_run_on_a_set_without_labels_has_neither(trained):
    assert (
        not {"classes", "class_mean", "siglip"} & read(trained[0] / "run/scores/test.json").keys()
    )


def test_a_class_has_the_mean_of_its_clips_scores(labelled, tmp_path):
    scores, result = evaluated(labelled, tmp_path)
    succeed(
        "score",
        f"--predictions={tmp_path}/predictions/test.json",
        f"--references={labelled}/photos",
        "--split=test",
        f"--per_clip={tmp_path}/clips.csv",
    )
    with (tmp_path / "clips.csv").open() as file:
        cider = {row["id"]: float(row["cider"]) for row in csv.DictReader(file)}
    members = {MARKUP: [0, 1, 2], "flood": [3, 4], "boat": [4, 6], None: [5]}
    means = {name: np.mean([cider[f"test{n}.png"] for n in own]) for name, own in members.items()}
    assert len(set(means.values())) > 2
    classes = {row["label"]: row for row in scores["classes"]}
    assert {name: row["cider"] for name, row in classes.items()} == pytest.approx(means, abs=0.01)
    assert {name: row["count"] for name, row in classes.items()} == {
        MARKUP: 3,
        "flood": 2,
        "boat": 2,
        None: 1,
    }
    named = [MARKUP, "flood", "boat"]
    assert scores["class_mean"] == pytest.approx(
        {
            "classes": 3,
            "cider": np.mean([means[name] for name in named]),
            "blind": np.mean([classes[name]["blind"] for name in named]),
        },
        abs=0.01,
    )
    assert f"mean over 3 classes: {scores['class_mean']['cider']:.2f}" in result.out
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;fire&lt;/b&gt; &amp; =smoke" in page and MARKUP not in page
    assert "No class" in page and "Mean of 3 classes" in page


def test_new_labels_stop_no_resume_and_repeat_no_work(labelled, tmp_path):
    def slow_work():
        return sorted(labelled.glob("cache/datasets/*/*/1.0.0")), cached(labelled / "cache")

    before, workdir = slow_work(), shutil.copytree(labelled / "run", tmp_path / "run")
    log = succeed(*training(labelled, "--config.train.steps=13", f"--workdir={workdir}")).err
    assert "Resuming from step 12" in log and "Preparing" not in log
    assert slow_work() == before and len(before[0]) == 1
    assert read(workdir / "scores/test.json")["class_mean"]["classes"] == 3
    # A cache that is made from the labelled metadata holds the same data as the run began with.
    moved = f"--config.cache_dir={tmp_path}/cache", f"--workdir={workdir}"
    assert (
        "Resuming from step 13"
        in succeed(*training(labelled, "--config.train.steps=14", *moved)).err
    )


def test_a_set_with_classes_of_its_own_needs_no_column(workdir):
    scores = read(workdir / "scores/test.json")
    grounds = {sample["reference"].split()[-1] for sample in scores["samples"]}
    assert {row["label"] for row in scores.get("classes", [])} == grounds


def clip_score(events, captions, embedder):
    """`captions` has a list for each event."""
    return np.mean(
        [
            np.mean([100 * max(float(event @ embedder.text(text)), 0) for text in texts])
            for event, texts in zip(events, captions, strict=True)
        ]
    )


def test_the_siglip_score_is_the_mean_clipped_cosine(trained, tmp_path):
    (home, rows), count = trained, len(LABELS)
    scores, result = evaluated(home, tmp_path, "--siglip", f"--embedder={home}/siglip")
    embedder = open_embedder(str(home / "siglip"), str(home / "cache"))
    photos = [
        frame_vectors(embedder, home / "photos" / row["file_name"])[0] for row in rows[:count]
    ]
    captions = {
        "model": [[row["caption"]] for row in read(tmp_path / "predictions/test.json")],
        "references": [row["captions"] for row in rows[:count]],
        "blind": [[scores["blind"]["caption"]]] * count,
    }
    wanted = {name: clip_score(photos, texts, embedder) for name, texts in captions.items()}
    assert min(wanted.values()) > 0
    siglip = scores["siglip"]
    assert {name: siglip[name] for name in wanted} == pytest.approx(wanted, abs=0.05)
    assert siglip["over_blind"]["difference"] == pytest.approx(siglip["model"] - siglip["blind"])
    assert (siglip["count"], siglip["embedder"]) == (count, "(private path)")
    line = (
        "SigLIP score: model {model:.2f}; references {references:.2f}; blind baseline {blind:.2f}"
    )
    assert line.format_map(siglip) in result.out
    assert 'id="siglip"' in (tmp_path / "report.html").read_text()


def test_data_without_training_captions_has_no_blind_figures(trained, tmp_path):
    rows = write_noise_photos(tmp_path / "other", 3)
    write_metadata(tmp_path / "other", [row | {"label": n % 2} for n, row in enumerate(rows)])
    asked = "--siglip", f"--embedder={trained[0]}/siglip", f"--config.data.source={tmp_path}/other"
    scores, result = evaluated(trained[0], tmp_path / "out", *asked)
    assert scores["class_mean"].keys() == {"classes", "cider"}
    assert scores["siglip"].keys() == {"model", "references", "count", "embedder"}
    assert "blind" not in result.out


def test_a_caption_that_points_away_from_its_frames_scores_0():
    events = unit(np.array([[1.0, 0], [1, 0], [3, 4]]))
    assert siglip_scores(events, np.array([[-1.0, 0], [1, 0], [0, 1]])) == pytest.approx(
        [0, 100, 80]
    )


def test_each_event_of_a_video_has_its_own_frames_and_its_own_class(trained, tmp_path):
    colours = ["red", "green", "blue"]
    rows = [
        {"file_name": film(tmp_path / f"{split}.mp4", *order, seconds=4).name, "split": split}
        | {"start": 4 * n, "end": 4 * n + 4, "caption": colour, "label": colour == "red"}
        for split, order in (("train", colours[::-1]), ("test", colours))
        for n, colour in enumerate(order)
    ]
    write_metadata(tmp_path, rows[::-1])
    fields = for_dnc(on_data(CLIPS, tmp_path)) | {"encoder.name": "timesformer", "data.fps": 4}
    capera_jax.train("dnc", tmp_path / "run", overrides=fields | {"cache_dir": tmp_path / "cache"})
    scores = capera_jax.evaluate(tmp_path / "run", siglip=True, embedder=trained[0] / "siglip")
    embedder = open_embedder(str(trained[0] / "siglip"), str(tmp_path / "cache"))
    frames = [frame_vectors(embedder, tmp_path / "test.mp4", [t + 1, t + 3]) for t in (0, 4, 8)]
    wanted = clip_score(
        [unit(own.mean(axis=0)) for own in frames], [[c] for c in colours], embedder
    )
    assert scores["siglip"]["references"] == pytest.approx(wanted, abs=0.05) and wanted > 0
    assert {row["label"]: row["count"] for row in scores["classes"]} == {"True": 1, "False": 2}
    first = next(row for row in scores["classes"] if row["label"] == "True")
    assert first["cider"] == scores["positions"][0]["cider"]


def test_a_video_that_siglip_cannot_read_costs_no_other_score(trained, tmp_path):
    home, read_frame = trained[0], Video.read

    def failing(video, *arguments):
        if video.name == "test1.png":
            raise MediaError("test1.png: damaged.")
        return read_frame(video, *arguments)

    asked = "--siglip", f"--embedder={home}/siglip", f"--config.cache_dir={tmp_path}/cache"
    evaluated(home, tmp_path / "first", asked[-1])
    with mock.patch.object(Video, "read", failing):
        scores, result = evaluated(home, tmp_path / "out", *asked)
    assert (scores["count"], scores["siglip"]["count"]) == (7, 6)
    assert "leaves out what cannot be read: test1.png" in result.err


def test_a_siglip_score_that_cannot_be_had_is_refused_before_any_caption(trained, tmp_path):
    command = "evaluate", f"--model={trained[0]}/run", f"--output={tmp_path}/out"
    assert "Add --siglip" in refused(*command, "--embedder=a/b")
    assert "There is no SigLIP in" in refused(*command, "--siglip", f"--embedder={tmp_path}/none")
    rows = [{"file_name": f"{s}.npy", "split": s, "caption": "red"} for s in ("train", "test")]
    for number, row in enumerate(write_metadata(tmp_path, rows)):
        np.save(tmp_path / row["file_name"], np.full((2, 8), number, np.float32))
    fields = without(on_data(CLIPS, tmp_path), "encoder.") | {"cache_dir": tmp_path / "cache"}
    succeed("--config=timesformer", *flags(fields), f"--workdir={tmp_path}/run")
    assert "supplies only features" in refused(*command, f"--model={tmp_path}/run", "--siglip")
    assert not (tmp_path / "out").exists()


def test_two_hosts_give_the_scores_of_one(labelled, tmp_path):
    asked = "--siglip", f"--embedder={labelled}/siglip"
    job = "evaluate", f"--model={labelled}/run", f"--output={tmp_path}/two", *asked
    for host in start_hosts(*job, f"--config.cache_dir={tmp_path}/cache", devices=1):
        finish(host)
    two, (one, _) = (
        read(tmp_path / "two/scores/test.json"),
        evaluated(labelled, tmp_path / "one", *asked),
    )
    assert two["classes"] == one["classes"]
    for name in ("model", "references", "blind"):
        assert two["siglip"][name] == pytest.approx(one["siglip"][name], abs=0.01)
