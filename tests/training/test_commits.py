"""A run records the hub's commits, so that an upstream change does not lock a new machine out."""

import pytest

import capera_jax
from capera_jax.inference.model_folder import ModelFolder
from capera_jax.training.run_folder import RunFolder
from capera_jax.training.run_setup import RunSetup
from tests.support.commands import CLIPS, edited_record, read
from tests.support.siglip_files import write_photos
from tests.support.smolvlm_files import write_smolvlm
from tests.weights import fake_hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with fake_hub.serving(monkeypatch, tmp_path) as served:
        yield served


def family_to_train(fields, run):
    setup = RunSetup.of("timesformer", fields, RunFolder(run))
    return setup.completed(*setup.open())


def push_smolvlm(hub, folder, seed):
    write_smolvlm(folder, seed)
    return hub.push("a/model", {path.name: path.read_bytes() for path in folder.iterdir()})


def test_a_new_run_records_the_commits_of_its_tokenizer_and_decoder(hub, tmp_path):
    commit = hub.push("a/gpt", {"tokenizer.json": b"{}", "model.safetensors": b"weights"})
    other = hub.push("a/pieces", {"tokenizer.json": b"{}"})
    fields = {"decoder.weights": "a/gpt", "decoder.tokenizer": "a/pieces", "cache_dir": tmp_path}
    fields |= {"decoder.max_tokens": 10}
    family = family_to_train(CLIPS | fields, tmp_path / "run")
    expected = {"a/gpt": f"a/gpt@{commit}", "a/pieces": f"a/pieces@{other}"}
    assert family.components.provenance.commits == expected


def test_a_run_resumes_and_exports_on_a_new_machine_after_an_upstream_change(hub, tmp_path):
    commit = push_smolvlm(hub, tmp_path / "first", seed=0)
    write_photos(tmp_path / "photos")
    run, export = tmp_path / "run", tmp_path / "export"
    fields = {"encoder.weights": "a/model", "data.source": tmp_path / "photos", "dtype": "float32"}
    fields |= {"cache_dir": tmp_path / "cache", "decode.max_length": 4, "train.score_test": False}
    fields |= {"train.batch_size": 4, "train.shapes": 1, "train.schedule": "constant"}
    capera_jax.train("uavic", run, overrides=fields | {"train.steps": 1})

    push_smolvlm(hub, tmp_path / "second", seed=1)
    hub.new_machine()
    hub.requests.clear()
    capera_jax.train("uavic", run, overrides=fields | {"train.steps": 2})
    hub.new_machine()
    assert capera_jax.export(run, export, checkpoint="latest") == 2

    assert {request.split("/")[4] for request in hub.requests} == {commit}
    assert ModelFolder(export).read()[1].commits == {"a/model": f"a/model@{commit}"}
    adapter = read(export / "adapter_config.json")
    assert (adapter["base_model_name_or_path"], adapter["revision"]) == ("a/model", commit)


def test_a_resumed_run_resizes_its_frames_as_it_began_to(tmp_path):
    fields, run = CLIPS | {"cache_dir": tmp_path, "train.score_test": False}, tmp_path / "run"
    capera_jax.train("timesformer", run, overrides=fields)
    with edited_record(run) as stored:
        stored["provenance"]["resample"] = "bicubic"
    family = family_to_train(fields, run)
    assert family.components.inputs.sampling.resample == "bicubic"
