import json
import pickle

import h5py
import numpy as np
import pytest
from PIL import Image

from capera_jax.annotations.records import Event
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources.formats import DataSpec
from capera_jax.errors import InputError
from capera_jax.storage.cache import Cache
from tests.support.footage import encode, picture
from tests.support.prepared import ids, shown


def write_timelines(source):
    """Returns features for every video but v_3 and v_t1."""
    video = {"duration": 2, "timestamps": [[1, 2.01], [0, 1]], "sentences": [" Then.", "First."]}
    files = {
        "train.json": [f"v_{n}" for n in range(60)],
        "val_1.json": ["v_t0", "v_t1", "v_t2"],
        "val_2.json": ["v_t1", "v_t2"],
    }
    for name, keys in files.items():
        (source / name).write_text(json.dumps(dict.fromkeys(keys, video)))
    keys = sorted({*files["train.json"], *files["val_1.json"]} - {"v_3", "v_t1"})
    return {key: np.random.default_rng(n).normal(size=(n + 1, 5)) for n, key in enumerate(keys)}


@pytest.mark.parametrize("form", ["hdf5 groups", "hdf5 datasets", "npy"])
def test_activitynet_with_supplied_features(form, source, load, tmp_path, caplog):
    arrays = write_timelines(source)
    if form == "npy":
        (source / "features").mkdir()
        for key, array in arrays.items():
            np.save(source / "features" / key, array)
    else:
        with h5py.File(source / "any name.h5", "w") as file:
            for key, array in arrays.items():
                file[f"{key}/i3d" if form == "hdf5 groups" else key] = array
    dataset = load("activitynet")
    train, val, test = dataset.splits.values()
    assert dataset.feature_width == 5 and len(train) + len(val) == 59 and 0 < len(val) < 10
    for split in (train, val, pickle.loads(pickle.dumps(test))):
        for i, key in enumerate(ids(split)):
            np.testing.assert_array_equal(
                split.features(i), arrays[key].astype(np.float32), strict=True
            )
            assert split.rows(i) == len(arrays[key])
    assert test.examples[0].events == (Event(0, 1, ("First.",)), Event(1, 2, ("Then.",)))

    assert dataset.left_out == {"train": ["v_3"], "val": [], "test": ["v_t1"]}
    [listed] = tmp_path.glob("cache/**/left_out.txt")
    assert "v_t1" in listed.read_text() and "2 videos are left out" in caplog.text
    assert [list(file) for file in dataset.references["test"]] == [["v_t0", "v_t2"], ["v_t2"]]
    assert [list(file) for file in dataset.references["val"]] == [ids(val)]
    assert dataset.references["test"][1]["v_t2"][0] == Event(1, 2.01, (" Then.",))


def test_activitynet_links_to_videos_and_can_move(source, load, tmp_path):
    write_timelines(source)
    (source / "videos").mkdir()
    (source / "videos" / "v_0.mkv").write_bytes(encode(20, "matroska"))
    (source / "videos" / "t0.MP4").write_bytes(encode(20))
    before = load("activitynet")
    moved = source.rename(tmp_path / "moved")
    after = prepare(DataSpec("activitynet", str(moved)), tmp_path / "cache")
    assert after.feature_width is None and after.digest == before.digest
    assert after.splits["test"].media(0) == moved / "videos" / "t0.MP4"


@pytest.mark.parametrize("media", ["videos", "features"])
@pytest.mark.parametrize("cache", [".", "cache", "runs/other/cache"])
def test_cached_features_in_a_source_are_not_taken_for_its_data(media, cache, source, caplog):
    write_timelines(source)
    (source / "features").mkdir()
    if media == "videos":
        (source / "v_0.mp4").write_bytes(encode(20))
    else:
        np.save(source / "features/v_0.npy", np.ones((3, 5)))
    spec = DataSpec("activitynet", str(source))
    before = prepare(spec, source / "cache")

    cached = Cache(source / cache).folder("features", [], "any backbone")
    cached.mkdir(parents=True)
    np.save(cached / "v_1.npy", np.ones((3, 7)))
    after = prepare(spec, source / "cache")
    assert (after.key, after.digest) == (before.key, before.digest)
    assert after.feature_width == (None if media == "videos" else 5)
    assert "other media files" not in caplog.text


def test_bad_features_stop_preparation(source, load):
    write_timelines(source)
    np.save(source / "v_0.npy", np.ones((3, 5)))
    np.save(source / "v_1.npy", np.full((3, 5), np.nan))
    with pytest.raises(InputError, match=r"v_1\.npy: some values are NaN"):
        load("activitynet")
    np.save(source / "v_1.npy", np.ones((3, 6)))
    with pytest.raises(InputError, match="5 in v_0, 6 in v_1"):
        load("activitynet")


@pytest.mark.parametrize("name", ["{}_rgb.npy", "{}.mp4.npy", "{}.npz", "{}-i3d_32.npz"])
def test_feature_files_are_found_under_an_extractors_names(name, source, load):
    arrays = write_timelines(source)
    for key, array in (arrays | {"v_1_b": np.ones((1, 5))}).items():  # The last is not annotated.
        if name.endswith("npz"):
            np.savez(source / name.format(key), features=array, fps=30)
        else:
            np.save(source / name.format(key), array)
    dataset = load("activitynet")
    assert dataset.left_out == {"train": ["v_3"], "val": [], "test": ["v_t1"]}
    for split in dataset.splits.values():
        assert [*map(split.rows, range(len(split)))] == [len(arrays[key]) for key in ids(split)]


def test_two_sets_of_feature_files_are_not_mixed(source, load):
    for key, array in write_timelines(source).items():
        for stream in ("rgb", "flow"):
            np.save(source / f"{key}_{stream}", array)
    with pytest.raises(InputError, match="names end in _flow, _rgb"):
        load("activitynet")


def test_a_folder_of_frames_lasts_as_annotated(source, load):
    write_timelines(source)
    (folder := source / "rawframes/v_t0").mkdir(parents=True)
    for number in (1, 2, 10):
        Image.fromarray(picture(number)).save(folder / f"img_{number}.png")
    test = load("activitynet").splits["test"]
    assert (ids(test), test.media(0), shown(test, 0)) == (["v_t0"], (folder, 2), 1)
