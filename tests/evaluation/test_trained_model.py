"""`evaluate` scores the checkpoints of a trained toy model."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from capera_jax.evaluation import evaluate
from tests.support.commands import (
    logged,
    read,
    refused,
    succeed,
    write_vit,
)


def test_evaluate_repeats_the_scores_in_a_folder_of_its_own(copy):
    before = (copy / "scores" / "test.json").read_bytes()
    assert "CIDEr-D" in succeed("evaluate", f"--model={copy}").out
    succeed("evaluate", f"--model={copy}", "--checkpoint=2", "--config.decode.beam_size=3")
    same, other = (read(path) for path in sorted(copy.glob("evaluations/*/scores/test.json")))
    assert same | {"seconds": 0} == json.loads(before) | {"seconds": 0}
    assert other["settings"].items() >= {"beam_size": 3, "step": 2}.items()
    assert (copy / "scores" / "test.json").read_bytes() == before
    by_consensus = succeed("evaluate", f"--model={copy}", "--config.decode.consensus=5")
    assert "consensus of 5" in by_consensus.out
    assert "best, latest, 2, 4" in refused("evaluate", f"--model={copy}", "--checkpoint=3")
    assert "cannot change" in refused("evaluate", f"--model={copy}", "--config.decoder.layers=3")
    other_weights = f"--config.encoder.weights={write_vit(copy / 'vit.safetensors')}"
    assert "not the weights" in refused("evaluate", f"--model={copy}", other_weights)
    assert "no dev split" in refused("evaluate", f"--model={copy}", "--split=dev")


def test_follow_scores_each_new_checkpoint_until_the_run_has_finished(copy, tmp_path, monkeypatch):
    to_come = [
        (copy / name).rename(tmp_path / Path(name).name) for name in ("checkpoints/4", "finished")
    ]
    places = iter([copy / "checkpoints/4", copy / "finished"])
    clock = SimpleNamespace(sleep=lambda _: to_come.pop(0).rename(next(places)))
    monkeypatch.setattr(evaluate, "time", clock)
    succeed("evaluate", f"--model={copy}", "--follow")
    scores = [read(path) for path in sorted(copy.glob("evaluations/*/scores/val.json"))]
    assert [score["settings"]["step"] for score in scores] == [2, 4]
    assert [score["cider"] for score in scores] == pytest.approx(logged(copy, "val_cider"))
