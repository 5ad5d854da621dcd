import sys

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capera_jax.errors import InputError, MediaError
from capera_jax.media.feature_files import hdf5_groups, read_features

ROWS = np.arange(6.0).reshape(2, 3)


def test_feature_file_is_read_or_explained(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(6, dtype=np.float16).reshape(1, 2, 3))
    assert read_features(path).tolist() == [[0, 1, 2], [3, 4, 5]]
    damages = {
        "cut off": lambda: path.write_bytes(path.read_bytes()[:-3]),
        r"shape \(2, 3, 4\)": lambda: np.save(path, np.ones((2, 3, 4))),
        r"shape \(1, 0\)": lambda: np.save(path, np.ones(0)),
        "not a plain array": lambda: np.save(path, np.array([{}])),
        "not a .npy file": lambda: path.write_text("1,2,3"),
        "No such file": path.unlink,
    }
    for cause, damage in damages.items():
        damage()
        with pytest.raises(MediaError, match=f"a.npy: .*{cause}"):
            read_features(path)


@pytest.mark.parametrize(
    "arrays",
    [
        {"arr_0": ROWS},
        {"rgb": ROWS, "fps": 30, "times": np.arange(2)},
        {"Features": ROWS, "boxes": np.ones((2, 4))},
    ],
    ids=lambda arrays: "+".join(arrays),
)
def test_an_archive_gives_its_features(arrays, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    assert read_features(tmp_path / "a.npz").tolist() == ROWS.tolist()


def test_an_archive_of_two_tables_is_not_guessed_at(tmp_path):
    np.savez(tmp_path / "a.npz", rgb=ROWS, flow=ROWS)
    with pytest.raises(MediaError, match=r"one called features; found \['rgb', 'flow'"):
        read_features(tmp_path / "a.npz")


def test_hdf5_is_read_and_without_h5py_the_error_says_what_to_install(tmp_path, monkeypatch):
    path = tmp_path / "c3d.hdf5"
    with h5py.File(path, "w") as file:
        file["v_a/c3d_features"] = file["v_b"] = ROWS
    assert [read_features(path, name).tolist() for name in hdf5_groups(path)] == [ROWS.tolist()] * 2

    monkeypatch.setitem(sys.modules, "h5py", None)
    for read in (hdf5_groups, lambda path: read_features(path, "v_a")):
        with pytest.raises(InputError, match=r"c3d\.hdf5 is an HDF5 file.*pip install h5py"):
            read(path)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from([np.save, np.savez, np.savez_compressed]), st.randoms(use_true_random=False))
def test_a_file_is_read_and_once_damaged_gives_rows_or_an_error(tmp_path_factory, save, random):
    path = tmp_path_factory.getbasetemp() / "damaged"
    with path.open("wb") as file:
        save(file, ROWS)
    assert read_features(path).tolist() == ROWS.tolist()
    content = bytearray(path.read_bytes())
    content[random.randrange(len(content))] = random.randrange(256)
    path.write_bytes(content[: random.choice([None, random.randrange(len(content))])])
    try:
        rows = read_features(path)
    except MediaError:
        return
    assert rows.ndim == 2 and (save is np.save or rows.tolist() == ROWS.tolist())
