"""Downloads from a hub on loopback: commits, the local cache and failures."""

import errno
import json
import re
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import errors as hub_errors
from huggingface_hub import file_download

from capera_jax.errors import InputError, RunStopped, translate_errors
from capera_jax.models.llama.weights import HOMES, peft_files
from capera_jax.models.registry import licence
from capera_jax.weights.hub import COMMITS
from capera_jax.weights.tensors import INDEX, TOKENIZER, Tensors, locate, pinned
from tests.weights import fake_hub

MODEL = "model.safetensors"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with fake_hub.serving(monkeypatch, tmp_path) as served:
        served.push("a/both", {MODEL: b"ok", "pytorch_model.bin": b"ok"})
        served.push("a/old", {"pytorch_model.bin": b"ok"})
        served.push("a/empty", {})
        served.push("a/configured", {MODEL: b"ok", "config.json": b'{"n_head": 3}'})
        yield served


@pytest.mark.parametrize(("source", "name"), [("a/both", MODEL), ("a/old", "pytorch_model.bin")])
def test_a_hub_file_is_downloaded_once_and_then_needs_no_network(source, name, hub):
    path = locate(source)
    assert (path.name, path.read_bytes()) == (name, b"ok")
    hub.requests.clear()
    assert locate(source) == locate(pinned(source)) == path
    assert not hub.requests


def test_a_name_that_we_pin_gives_the_same_files_after_an_upstream_change(hub, monkeypatch):
    commit = hub.push("a/ours", {MODEL: b"first", "tokenizer.json": b"first"})
    monkeypatch.setitem(COMMITS, "a/ours", commit)
    hub.push("a/ours", {MODEL: b"second", "tokenizer.json": b"second"})
    huggingface_hub.hf_hub_download("a/ours", MODEL)  # Another program caches the new main.
    assert locate("a/ours").read_bytes() == locate("a/ours", TOKENIZER).read_bytes() == b"first"
    assert pinned("a/ours") == f"a/ours@{commit}"
    assert locate("a/ours@main").read_bytes() == b"second"


def test_a_recorded_commit_gives_a_new_machine_the_same_shards(hub):
    index = json.dumps({"weight_map": {"w": "one.safetensors"}}).encode()
    commit = hub.push("a/theirs", {INDEX: index, "one.safetensors": b"first"})
    recorded = pinned("a/theirs")
    assert recorded == pinned(recorded) == pinned("a/theirs@main") == f"a/theirs@{commit}"
    hub.push("a/theirs", {INDEX: index, "one.safetensors": b"second"})
    hub.new_machine()
    assert locate(recorded).with_name("one.safetensors").read_bytes() == b"first"


def test_an_offline_cache_of_another_commit_serves_a_bare_name_alone(hub, monkeypatch):
    cached = hub.push("a/ours", {MODEL: b"first"})
    huggingface_hub.hf_hub_download("a/ours", MODEL)
    ours = hub.push("a/ours", {MODEL: b"second"})
    monkeypatch.setitem(COMMITS, "a/ours", ours)
    hub.go_offline()
    assert pinned("a/ours") == f"a/ours@{cached}"
    with pytest.raises(InputError, match="cannot be reached"):
        locate(f"a/ours@{ours}")


def test_a_path_is_not_pinned(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a/both@2").mkdir(parents=True)
    for source in ("a", "a/both@2", str(tmp_path / "a"), "~"):
        assert pinned(source) == source
    assert not hub.requests


def test_every_repository_that_the_package_names_is_pinned():
    root = Path(__file__).parents[2]
    sources = [*(root / "capera_jax").rglob("*.py"), *(root / "configs").glob("*.py")]
    owners = "google|google-bert|facebook|FacebookAI|timm|HuggingFaceTB|openai-community|Qwen"
    text = "".join(path.read_text("utf-8") for path in sources)
    named = set(re.findall(rf'(?<!r)"((?:{owners})/[\w.-]+)"', text))
    unknown = {"facebook/timesformer-base-finetuned-k600", "timm/maxvit_small_tf_224.in1k"}
    assert named - COMMITS.keys() == unknown


def test_a_licence_is_known_at_any_commit():
    assert licence(f"openai-community/gpt2@{'a' * 40}") == "MIT"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("a/unknown", "knows no such id"),
        ("a/bad--name", "knows no such id"),
        ("a/empty", "holds no model.safetensors"),
        ("a/gated", "is gated"),
        ("a/blocked", "refused the download.*403"),
        ("a/both@v9", "has no revision v9"),
    ],
)
def test_a_failure_on_the_hub_names_its_cause(source, cause, hub):
    with pytest.raises(InputError, match=f"{source}.*{cause}"):
        locate(source)


def fail_transfers(monkeypatch, error):
    def fail(*args, **kwargs):
        raise error

    monkeypatch.setattr(file_download, "http_get", fail)


@pytest.mark.parametrize(
    "kind", [RuntimeError, ValueError, OSError, TimeoutError, hub_errors.XetDownloadError]
)
def test_a_transfer_that_breaks_off_is_explained_and_can_be_repeated(kind, hub, monkeypatch):
    with monkeypatch.context() as patch:
        fail_transfers(patch, kind("CAS service error"))
        with pytest.raises(InputError, match=r"a/both.*CAS service error.*HF_HUB_DISABLE_XET=1"):
            locate("a/both")
    assert locate("a/both").read_bytes() == b"ok"


@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "full"), RuntimeError("IO Error: No space left on device")]
)
def test_a_full_disk_is_not_blamed_on_the_hub(error, hub, monkeypatch):
    fail_transfers(monkeypatch, error)
    with pytest.raises(RunStopped, match="is full"), translate_errors():
        locate("a/both")


def test_a_hub_config_comes_with_the_weights_which_also_serve_without_it(hub):
    path = locate("a/configured")
    hub.go_offline()
    assert Tensors({}, locate("a/configured")).config() == {"n_head": 3}
    path.with_name("config.json").unlink()
    assert Tensors({}, locate("a/configured")).config() == {}


def test_weights_that_are_not_cached_cannot_be_had_offline(hub):
    hub.go_offline()
    with pytest.raises(InputError, match="cannot be reached"):
        locate("a/both")


@pytest.mark.parametrize("source", ["", "weights/a.pyth", "./weights", "/no/such", "a/b/c", "a/b@"])
def test_a_missing_path_is_not_looked_for_on_the_hub(source, hub):
    with pytest.raises(InputError, match="do not exist"):
        locate(source)
    assert not hub.requests


def test_an_adapter_names_a_local_base_model_without_its_path(tmp_path):
    layers = {f"{name}_lora_{half}": np.zeros((1, 2, 2)) for name in HOMES for half in "AB"}
    config = json.loads(
        peft_files(layers, str(tmp_path / "smolvlm"), "model.")["adapter_config.json"]
    )
    assert config["base_model_name_or_path"] == "smolvlm"
