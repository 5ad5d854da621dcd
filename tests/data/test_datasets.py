import functools
import json
import math
import pickle
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from capera_jax.annotations.records import Event
from capera_jax.data import builders
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources import capera
from capera_jax.data.sources.formats import SOURCES, DataSpec
from capera_jax.data.sources.listing import Entry, Listing, media_file
from capera_jax.errors import InputError, RunStopped
from tests.support.footage import clip, encode, number_of, picture, sample_frames
from tests.support.prepared import shown


def write_folder(source, count=6, extra=()):
    rows = [{"file_name": f"{n}.mp4", "split": "train", "text": f"clip {n}"} for n in range(count)]
    for n in range(count):
        (source / f"{n}.mp4").write_bytes(clip(n))
    (source / "metadata.jsonl").write_text("\n".join(map(json.dumps, [*rows, *extra])))


def test_folder_holds_clips_photos_and_long_videos(source, load):
    events = [(2, 9, "lands"), (0, 1, "takes off")]
    rows = [
        {"file_name": "f.mp4", "split": "test", "start": a, "end": b, "text": t}
        for a, b, t in events
    ]
    write_folder(source, 2, [*rows, {"file_name": "caf\u00e9.png", "split": "val", "text": "roof"}])
    (source / "f.mp4").write_bytes(encode(30))
    Image.fromarray(picture(9)).save(source / "cafe\u0301.png")
    train, val, test = load("folder").splits.values()
    assert train.examples[1].events == (Event(0, pytest.approx(0.3), ("clip 1",)),)
    assert train.media(1) == (source / "1.mp4").read_bytes()
    assert val.examples[0].events == (Event(0, 0, ("roof",)),) and shown(val, 0) == 9
    assert test.examples[0].events == (Event(0, 1, ("takes off",)), Event(2, 3, ("lands",)))
    assert test.media(0) == source / "f.mp4"


def test_a_folder_of_frames_is_a_clip_at_the_stated_rate(source, load):
    write_folder(source, 0, [{"file_name": "clip/", "split": "train", "text": "a boat"}])
    (source / "clip").mkdir()
    for number in (1, 2, 10):
        Image.fromarray(picture(number)).save(source / f"clip/{number}.png")
    usual, slow = load("folder"), load("folder", fps=0.5)
    train = slow.splits["train"]
    assert [usual.splits["train"].examples[0].duration, train.examples[0].duration] == [0.1, 6]
    assert [*map(number_of, sample_frames(train.media(0), 0, 6, 3, 40, "bilinear"))] == [1, 2, 10]
    Image.fromarray(picture(3)).save(source / "clip/2.png")
    assert len({usual.digest, slow.digest, load("folder").digest}) == 3


def write_features(source, arrays, extra=()):
    rows = [{"file_name": name, "split": "train", "text": name} for name in arrays]
    for name, array in arrays.items():
        with (source / name).open("wb") as file:
            np.save(file, array)
    (source / "metadata.jsonl").write_text("\n".join(map(json.dumps, [*rows, *extra])))


def test_folder_supplies_features_with_events_as_annotated(source, load):
    arrays = {"rows.npy": np.arange(12).reshape(4, 3), "pooled.NPY": np.array([0.5, 1, 2])}
    timed = [
        {"file_name": "rows.npy", "start": 0.5, "end": 900, "text": "closed"},
        {"file_name": "rows.npy", "start": 2, "text": "open"},
    ]
    write_features(source, arrays, timed)
    for dataset in (load("folder"), load("folder")):
        train = dataset.splits["train"]
        assert dataset.feature_width == 3 and [train.rows(0), train.rows(1)] == [4, 1]
        assert train.features(0).tolist() == arrays["rows.npy"].tolist()
        assert train.features(1).tolist() == [[0.5, 1, 2]]
        assert [example.duration for example in train.examples] == [0, 0]
        assert train.examples[0].events == (
            Event(0, 0, ("rows.npy",)),
            Event(0.5, 900, ("closed",)),
            Event(2, math.inf, ("open",)),
        )
    write_features(source, arrays | {"pooled.NPY": np.array([0.5, 1, 3])}, timed)
    assert load("folder").digest != dataset.digest


def test_folder_of_mixed_kinds_or_widths_is_refused(source, load):
    write_features(source, {"a.npy": np.ones(3)}, [{"file_name": "b.mp4", "text": "a boat"}])
    with pytest.raises(InputError, match=r"both features \(a\.npy\) and videos.*\(b\.mp4\)"):
        load("folder", skip_bad=True)
    write_features(source, {"a.npy": np.ones(3), "b.npy": np.ones((3, 4))})
    with pytest.raises(InputError, match=r"differ in width: 3 in a\.npy, 4 in b\.npy"):
        load("folder", skip_bad=True)


def test_missing_or_damaged_features_of_a_folder_can_be_skipped(source, load):
    arrays = {"a.npy": np.ones(3), "b.npy": np.full(3, np.nan)}
    write_features(source, arrays, [{"file_name": "c.npy", "split": "train", "text": "gone"}])
    with pytest.raises(InputError, match=r"(?s)b\.npy: some values are NaN.*c\.npy: missing"):
        load("folder")
    assert load("folder", skip_bad=True).left_out["train"] == ["b.npy", "c.npy"]


def test_clip_that_ends_in_zero_bytes_comes_back_whole(source, load):
    write_folder(source, 1)
    content = clip(0) + b"\0\0\0\x10free" + bytes(8)
    (source / "0.mp4").write_bytes(content)
    assert load("folder").splits["train"].media(0) == content


def test_cache_folder_may_have_any_name(source, tmp_path):
    write_folder(source, 2)
    dataset = prepare(DataSpec("folder", str(source)), tmp_path / "кэш [1] {a} me@2")
    assert shown(dataset.splits["train"], 1) == 1


def test_prepared_set_is_an_ordinary_tfds_data_set(source, load, tmp_path, capsys):
    import tensorflow_datasets as tfds

    write_folder(source)
    load("folder")
    assert capsys.readouterr().out == ""
    [folder] = tmp_path.glob("cache/datasets/folder/*/1.*")
    record = tfds.builder_from_directory(folder).as_data_source("train")[4]
    assert (record["id"], list(record["captions"]["text"])) == (b"4.mp4", [b"clip 4"])


def test_a_source_is_added_by_its_entry_in_the_table_alone(source, load, tmp_path, monkeypatch):
    def listing(spec, _):
        entry = Entry("a", media_file(spec.path, "a.mp4"), (Event(0, math.inf, ("a boat",)),))
        return Listing(spec.path, {"train": [entry], "val": [], "test": []})

    monkeypatch.setitem(SOURCES, "my_set", listing)
    (source / "a.mp4").write_bytes(clip(5))
    assert shown(load("my_set").splits["train"], 0) == 5
    [folder] = tmp_path.glob("cache/datasets/my_set/*/1.0.0")
    assert json.loads((folder / "dataset_info.json").read_text())["name"] == "my_set"


def test_preparing_and_reading_look_up_no_host(source, load, monkeypatch):
    looked_up = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **_: looked_up.append(args) or [])
    write_folder(source, 1)
    assert shown(load("folder").splits["train"], 0) == 0 and not looked_up


def test_split_is_read_from_threads_and_after_pickling(source, load, monkeypatch):
    monkeypatch.setattr(builders, "_SHARD_VIDEOS", 4)
    write_folder(source, 10)
    split = load("folder").splits["train"]
    for _ in range(2):
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(functools.partial(shown, split), range(10))) == list(range(10))
        split = pickle.loads(pickle.dumps(split))


def test_every_bad_clip_is_listed_and_can_be_skipped(source, load, tmp_path, monkeypatch):
    monkeypatch.setattr(builders, "_SHARD_VIDEOS", 2)  # Leaves the second shard empty.
    late = {"file_name": "late.mp4", "split": "test", "start": 900, "end": 2000, "text": "in ms"}
    write_folder(source, extra=[late])
    (source / "late.mp4").write_bytes(clip(0))
    (source / "0.mp4").unlink()
    (source / "2.mp4").write_bytes(b"")
    (source / "3.mp4").write_bytes(clip(3)[:-40])
    causes = r"(?s)4 of the 7.*0.mp4: missing.*2.mp4: .*empty.*3.mp4: cut off.*at 900 s.*skip_bad"
    with pytest.raises(InputError, match=causes):
        load("folder")
    assert not list(tmp_path.glob("cache/**/*array_record*"))

    dataset = load("folder", skip_bad=True)
    assert dataset.left_out == {
        "train": ["0.mp4", "2.mp4", "3.mp4"],
        "val": [],
        "test": ["late.mp4"],
    }
    assert [shown(dataset.splits["train"], i) for i in range(3)] == [1, 4, 5]
    with pytest.raises(InputError, match=causes):
        load("folder")


def test_unchanged_source_is_not_read_again(source, load, monkeypatch):
    write_folder(source)
    first = load("folder")
    monkeypatch.setattr(builders, "build", None)
    assert [*load("folder").splits["train"].examples] == [*first.splits["train"].examples]


def test_digest_follows_content_and_captions_but_not_place_or_date(source, load, tmp_path):
    write_folder(source, 2)
    original = load("folder").digest
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile)
    assert prepare(DataSpec("folder", str(copy)), tmp_path / "other").digest == original

    (source / "1.mp4").write_bytes(clip(7))
    changed = load("folder")
    assert shown(changed.splits["train"], 1) == 7
    metadata = source / "metadata.jsonl"
    metadata.write_text(metadata.read_text().replace("clip 1", "clip 7"))
    assert len({original, changed.digest, load("folder").digest}) == 3


def test_interrupted_preparation_is_not_used(source, load, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_folder(source)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(builders.Index, "write", interrupt)
        load("folder")
    assert shown(load("folder").splits["train"], 5) == 5


@pytest.mark.parametrize("misread", [True, False])
def test_a_set_that_an_earlier_release_misread_is_prepared_again(misread, source, load, tmp_path):
    """Release a9af83e took an animation for a photo, and so gave it no duration."""
    write_folder(source, 1, [{"file_name": "a.webp", "split": "train", "text": "a roof"}])
    first, *others = (Image.fromarray(picture(number)) for number in range(4))
    first.save(source / "a.webp", save_all=True, append_images=others, duration=500)
    right = load("folder").digest
    [path] = tmp_path.glob("cache/**/index.json")
    stored = json.loads(path.read_text())
    if misread:
        example = stored["records"]["train"][1]["example"]
        example["duration"] = example["events"][0]["end"] = 0.0
        stored["digest"] = "of the misread set"
    path.write_text(json.dumps({key: stored[key] for key in ("records", "problems", "digest")}))

    dataset = load("folder")
    assert (dataset.digest, dataset.splits["train"].examples[1].duration) == (right, 2)
    assert len(list(tmp_path.glob("cache/**/index.json"))) == 1 + misread
    its_digest = load("folder", split_rules=1).digest
    assert (its_digest != right) == misread
    assert load("folder", earlier_digest=its_digest).digest == its_digest


def test_disk_space_is_checked_first(source, load, monkeypatch):
    write_folder(source)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(RunStopped, match=r"needs .* MB of disk.*cache_dir"):
        load("folder")


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("capera", "Download ERA_Dataset.zip .* put it in .*data/capera"),
        ("activitynet", "Download ActivityNet Captions .* put them in .*data/activitynet"),
        ("folder", "no data/folder/metadata.jsonl"),
        ("kinetics", "Use capera, activitynet, folder or synthetic"),
    ],
)
def test_missing_source_says_what_to_fetch_and_where(name, wanted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(capera, "_download", None)
    with pytest.raises(InputError, match=wanted):
        prepare(DataSpec(name, f"data/{name}"), tmp_path / "cache")
    assert not list(tmp_path.iterdir())
