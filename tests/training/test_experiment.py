"""Whole runs of a toy TimeSformer: its features, its fine-tuning, and a start from another run."""

from functools import partial

import jax
import numpy as np
import pytest
from ml_collections import ConfigDict

import capera_jax
from capera_jax.inference.model_folder import ModelFolder
from capera_jax.metrics import meteor
from capera_jax.text.vocabulary import Vocabulary
from tests.support.commands import (
    assert_identical,
    flags,
    parameters,
    read,
    refused,
    render,
    succeed,
    write_vit,
)


def test_the_cache_key_follows_what_changes_the_features(toy, workdir):
    def computes(*changes):
        return "12 to compute" in succeed("prepare", *toy, *changes).err

    assert not computes("--config.seed=5", "--config.decoder.layers=3")
    assert computes("--config.dtype=bfloat16")
    assert computes("--config.encoder.sizes.layers=2")
    assert "train: 12 videos, 12 events, 36 captions" in succeed("prepare", *toy).out


@pytest.mark.parametrize("rate", [0.0, 0.01])
def test_fine_tuning_moves_the_backbone_at_its_own_rate(toy, tmp_path, rate):
    from capera_jax.families.components import backbone_spec
    from capera_jax.models.backbones import load_variables

    weights = write_vit(tmp_path / "vit.safetensors")
    fields = {
        "encoder.frozen": False,
        "encoder.weights": weights,
        "train.backbone_learning_rate": rate,
    }
    fields |= {"data.workers": 0, "data.augment": True, "train.accumulate": 2, "train.steps": 2}
    succeed(*toy, f"--workdir={tmp_path / 'run'}", *flags(fields))
    before = load_variables(backbone_spec(ModelFolder(tmp_path / "run").read().settings))
    after = {
        name: tree["encoder"]["backbone"] for name, tree in parameters(tmp_path / "run").items()
    }
    assert_identical(after["constants"], before["constants"])
    moved = jax.tree.leaves(
        jax.tree.map(lambda a, b: (a != b).any(), after["params"], before["params"])
    )
    assert set(moved) == {rate > 0}


def test_python_gets_the_scores_that_the_commands_write(toy, copy, workdir):
    config = ConfigDict(read(copy / "config.json")["config"])
    before = config.to_dict()
    scores = capera_jax.train(config, copy, overrides={"decode.max_length": 3})
    assert scores == {split: read(copy / f"scores/{split}.json") for split in ("val", "test")}
    assert (scores["test"]["settings"]["max_length"], config.to_dict()) == (3, before)
    again = capera_jax.evaluate(copy, overrides={"decode.max_length": 10})
    assert again | {"seconds": 0} == read(workdir / "scores/test.json") | {"seconds": 0}
    assert capera_jax.evaluate(copy, checkpoint=2, split="val")["settings"]["step"] == 2


def test_val_and_test_share_one_start_of_meteor(toy, copy, monkeypatch):
    starts = []
    monkeypatch.setattr(meteor, "find_jar", lambda: starts.append("no jar"))
    assert succeed(*toy, f"--workdir={copy}").out.count("corpus protocol") == 2
    assert len(starts) == 1


def test_a_run_starts_from_an_earlier_ones_weights_and_words(toy, workdir, tmp_path):
    toy = [flag for flag in toy if "data.examples" not in flag]
    render(tmp_path / "a.mp4", "red")
    (tmp_path / "metadata.csv").write_text(
        "file_name,caption,split\na.mp4,the aardvark car,train\n"
    )
    fields = {"data.name": "folder", "data.source": tmp_path, "train.start_from": workdir}
    fields |= {"train.steps": 1, "train.learning_rate": 1e-30}
    succeed(*toy, *flags(fields), f"--workdir={tmp_path / 'run'}")

    def decoder(path):
        params = parameters(path, "best")["params"]["decoder"]
        words = Vocabulary.load(path / "vocabulary.json").spellings
        return params, dict(zip(words, params.pop("embedding")["table"], strict=False))

    (old, old_words), (new, new_words) = decoder(workdir), decoder(tmp_path / "run")
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-9), new, old)
    assert "aardvark" in new_words.keys() - old_words.keys()
    for word in ("the", "car", "[SEP]"):
        np.testing.assert_allclose(new_words[word], old_words[word])
    other = [*toy, *flags(fields), f"--workdir={tmp_path / 'other'}"]
    assert "blocks_1" in refused(*other, "--config.decoder.layers=2")
    assert "other encoder.weights" in refused(*other, "--config.encoder.sizes.layers=2")
