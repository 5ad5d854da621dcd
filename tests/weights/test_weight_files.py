"""Finding and reading foreign checkpoints, with no PyTorch and no network."""

import argparse
import hashlib
import http.server
import os
import threading
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants

from capera_jax.errors import InputError
from capera_jax.weights.tensors import Tensors, locate, read_tensors
from tests import torch_files

WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)
both_containers = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


class MakesFolder:
    """An ordinary unpickler would make the folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16])
def test_safetensors_of_any_precision_are_taken_as_float32_whatever_the_suffix(dtype, tmp_path):
    safetensors.numpy.save_file({"w": WEIGHT.astype(dtype)}, tmp_path / "a.bin")
    taken = Tensors(read_tensors(tmp_path / "a.bin"), tmp_path).take("w", (2, 3))
    np.testing.assert_array_equal(taken, WEIGHT, strict=True)


@both_containers
@pytest.mark.parametrize("key", [None, "model_state", "state_dict", "model"])
def test_weights_are_found_among_a_trainers_other_state(key, zipped, tmp_path):
    state = {"w": WEIGHT, "v": torch_files.View(WEIGHT.flatten(), 1, (2, 2), (1, 3))}
    others = {"optimizer": {"w": -WEIGHT}, "args": argparse.Namespace(lr=1)}
    path = torch_files.save(others | {key: state} if key else state, tmp_path / "a.pth", zipped)
    found = {name: tensor.tolist() for name, tensor in read_tensors(path).items()}
    assert found == {"w": [[0, 1, 2], [3, 4, 5]], "v": [[1, 4], [2, 5]]}


@both_containers
def test_code_in_a_file_is_never_run(zipped, tmp_path):
    code = MakesFolder(tmp_path / "ran")
    beside = torch_files.save({"model": {"w": WEIGHT}, "hook": code}, tmp_path / "a.pth", zipped)
    assert list(read_tensors(beside)) == ["w"]
    with pytest.raises(InputError, match=r"never run.*mkdir"):
        read_tensors(torch_files.save({"w": code}, tmp_path / "b.pth", zipped))
    assert not code.path.exists()


@both_containers
@pytest.mark.parametrize(
    ("stored", "offset", "stride"), [(6, 4, 1), (6, 0, 3), (6, 0, -1), (6, -1, 1), (0, 0, 1)]
)
def test_a_tensor_that_reaches_outside_its_storage_is_refused(
    stored, offset, stride, zipped, tmp_path
):
    view = torch_files.View(np.zeros(stored, np.float32), offset, (3,), (stride,))
    with pytest.raises(InputError, match="Cannot read"):
        read_tensors(torch_files.save({"w": view}, tmp_path / "a.pth", zipped))


@pytest.mark.parametrize("container", ["zip", "legacy", "safetensors"])
def test_a_download_cut_short_anywhere_is_refused(container, tmp_path):
    path = tmp_path / "weights"
    if container == "safetensors":
        safetensors.numpy.save_file({"w": WEIGHT}, path)
    else:
        torch_files.save({"w": WEIGHT}, path, container == "zip")
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="Download the file again"):
            read_tensors(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [("<!DOCTYPE html>", "neither safetensors"), ("version https://git-lfs.github.com", "LFS")],
)
def test_what_a_failed_download_leaves_is_named(content, cause, tmp_path):
    (tmp_path / "a.pyth").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_tensors(tmp_path / "a.pyth")


def test_a_folder_gives_its_best_or_only_weight_file(tmp_path):
    with pytest.raises(InputError, match="none"):
        locate(str(tmp_path))
    (tmp_path / "a.pyth").touch()
    assert locate(str(tmp_path)).name == "a.pyth"
    (tmp_path / "b.pyth").touch()
    with pytest.raises(InputError, match=r"a\.pyth, b\.pyth"):
        locate(str(tmp_path))
    for better in ("pytorch_model.bin", "model.safetensors"):
        (tmp_path / better).touch()
        assert locate(str(tmp_path)).name == better


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A small hub on this machine, and an empty cache. Gives the list of paths requested."""
    files = {"both": ["model.safetensors", "pytorch_model.bin"], "old": ["pytorch_model.bin"]}
    files |= {"empty": [], "configured": ["model.safetensors", "config.json"]}
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            repository, name = self.path.split("/")[2], self.path.split("/")[-1]
            found = name in files.get(repository, [])
            self.send_response(200 if found else 403 if repository == "blocked" else 404)
            if not found and repository != "blocked":
                known = "EntryNotFound" if repository in files else "RepoNotFound"
                self.send_header("X-Error-Code", "GatedRepo" if repository == "gated" else known)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(name.encode()).hexdigest())
            self.body = b'{"n_head": 3}' if name == "config.json" else b"ok"
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    yield requests
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("source", "name"), [("a/both", "model.safetensors"), ("a/old", "pytorch_model.bin")]
)
def test_a_hub_file_is_downloaded_once_and_then_needs_no_network(source, name, hub):
    path = locate(source)
    assert (path.name, path.read_bytes()) == (name, b"ok")
    hub.clear()
    assert locate(source) == path
    assert not hub


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("a/unknown", "knows no such id"),
        ("a/empty", "holds no model.safetensors"),
        ("a/gated", "is gated"),
        ("a/blocked", "refused the download.*403"),
    ],
)
def test_a_failure_on_the_hub_names_its_cause(source, cause, hub):
    with pytest.raises(InputError, match=f"{source}.*{cause}"):
        locate(source)


def test_a_hub_config_comes_with_the_weights_which_also_serve_without_it(hub, monkeypatch):
    path = locate("a/configured")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Tensors({}, locate("a/configured")).config() == {"n_head": 3}
    path.with_name("config.json").unlink()
    assert Tensors({}, locate("a/configured")).config() == {}


def test_weights_that_are_not_cached_cannot_be_had_offline(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="cannot be reached"):
        locate("a/both")


@pytest.mark.parametrize("source", ["", "weights/a.pyth", "./weights", "/no/such", "a/b/c"])
def test_a_missing_path_is_not_looked_for_on_the_hub(source, hub):
    with pytest.raises(InputError, match="do not exist"):
        locate(source)
    assert not hub


def test_only_whole_names_are_discarded():
    tensors = Tensors({"head.weight": WEIGHT, "head.weight_2": WEIGHT}, Path())
    tensors.discard(r"head\.weight")
    with pytest.raises(InputError, match=r"no place for head\.weight_2\."):
        tensors.finish()


def test_stripping_a_prefix_never_loses_a_tensor():
    with pytest.raises(InputError, match="with and without"):
        Tensors({"module.w": WEIGHT, "w": WEIGHT}, Path()).unwrap("module.")
