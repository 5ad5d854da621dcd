"""Finding and reading foreign checkpoints, with no PyTorch and no network."""

import argparse
import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from capera_jax.errors import InputError
from capera_jax.weights.tensors import Tensors, locate, read_tensors
from tests.support import torch_files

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


def test_only_whole_names_are_discarded():
    tensors = Tensors({"head.weight": WEIGHT, "head.weight_2": WEIGHT}, Path())
    tensors.discard(r"head\.weight")
    with pytest.raises(InputError, match=r"no place for head\.weight_2\."):
        tensors.finish()


def test_stripping_a_prefix_never_loses_a_tensor():
    with pytest.raises(InputError, match="with and without"):
        Tensors({"module.w": WEIGHT, "w": WEIGHT}, Path()).unwrap("module.")
