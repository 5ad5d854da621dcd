"""A run records the hub's commits, so that an upstream change does not lock a new machine out."""

import pytest

from capera_jax.runs.commits import open_for_training
from capera_jax.runs.config import read_settings
from capera_jax.runs.workdir import Workdir
from tests.commands import CLIPS
from tests.weights import fake_hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with fake_hub.serving(monkeypatch, tmp_path) as served:
        yield served


def test_a_new_run_records_the_commits_of_its_tokenizer_and_decoder(hub, tmp_path):
    commit = hub.push("a/gpt", {"tokenizer.json": b"{}", "model.safetensors": b"weights"})
    other = hub.push("a/pieces", {"tokenizer.json": b"{}"})
    fields = {"decoder.weights": "a/gpt", "decoder.tokenizer": "a/pieces", "cache_dir": tmp_path}
    settings = read_settings("timesformer", CLIPS | fields)
    family, _ = open_for_training(settings, Workdir(tmp_path / "run"))
    expected = {"a/gpt": f"a/gpt@{commit}", "a/pieces": f"a/pieces@{other}"}
    assert family.parts.provenance.commits == expected
