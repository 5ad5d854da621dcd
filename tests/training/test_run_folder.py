"""What a workdir holds, and which folders a run may not use."""

import json

import pytest

from capera_jax.inference.model_folder import ModelFolder
from capera_jax.training.run_folder import RunFolder
from tests.support.commands import (
    edited_record,
    logged,
    read,
    refused,
    render,
    succeed,
)


def test_a_workdir_holds_what_the_manual_says(workdir):
    assert read(workdir / "config.json")["config"]["train"]["steps"] == 4
    assert logged(workdir, "step") == [1, 2, 3, 4]
    assert list((workdir / "tensorboard").iterdir())
    assert [row["image_id"] for row in read(workdir / "predictions" / "test.json")] == [
        "test_00000.mp4",
        "test_00001.mp4",
    ]
    scores = read(workdir / "scores" / "test.json")
    assert scores.keys() >= {"bleu_4", "meteor", "cider", "cider_interval", "blind", "distinct"}
    assert scores["settings"].items() >= {"frames": 2, "beam_size": 1, "split": "test"}.items()
    assert read(workdir / "scores" / "val.json")["cider"] == pytest.approx(
        max(logged(workdir, "val_cider"))
    )


def test_another_installations_family_matters_only_to_its_own_models(copy):
    def store(enabled):
        with edited_record(copy) as stored:
            stored["config"]["theirs"] = {"enabled": enabled, "size": 3}

    store(enabled=False)
    assert ModelFolder(copy).read().settings.train.steps == 4
    store(enabled=True)
    assert "of the family theirs" in refused("evaluate", f"--model={copy}")


def test_a_workdir_in_use_is_refused(toy, copy):
    with RunFolder(copy).lock():
        assert "Another run is using" in refused(*toy, f"--workdir={copy}")


def test_a_newer_format_and_a_strangers_folder_are_left_alone(toy, copy, tmp_path):
    (copy / "config.json").write_text(json.dumps(read(copy / "config.json") | {"format": 99}))
    assert "newer capera_jax" in refused("evaluate", f"--model={copy}")
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    assert "not a workdir" in refused(*toy, f"--workdir={tmp_path}")
    assert read(tmp_path / "config.json") == {"model_type": "bert"}
    (tmp_path / "config.json").rename(tmp_path / "metrics.jsonl")
    assert "would replace its metrics.jsonl" in refused(*toy, f"--workdir={tmp_path}")


def test_train_and_caption_write_their_pages(workdir, tmp_path):
    said = read(workdir / "predictions/test.json")[0]["caption"]
    assert said in (workdir / "report.html").read_text()
    video, page = render(tmp_path / "R&D.mp4", "red"), tmp_path / "flight.html"
    succeed("caption", f"--model={workdir}", video, f"--output={page}")
    assert "R&amp;D.mp4" in page.read_text()
