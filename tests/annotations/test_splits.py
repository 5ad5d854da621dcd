"""Training assigns or recognises splits, and `score --split` agrees with them."""

import json
import shutil
from collections import Counter

import h5py
import numpy as np
import pytest

import capera_jax
from capera_jax.annotations import split_assignment
from capera_jax.annotations.copies import Location, find_copies
from capera_jax.annotations.readers import read_captioned, read_references
from capera_jax.annotations.splits import hashed_split
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources.formats import DataSpec
from capera_jax.errors import InputError
from capera_jax.metrics import meteor
from capera_jax.metrics.comparison import compare
from tests.support.footage import clip, encode
from tests.support.prepared import ids

ALL = range(10_000)
EDGES = {0: "train", 6512: "train", 6513: "val", 7009: "val", 7010: "test", 9999: "test"}


@pytest.fixture(autouse=True)
def without_meteor(monkeypatch):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "set").mkdir()
    return tmp_path / "set"


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def videodatainfo(numbers, split=lambda number: "train"):
    videos = [{"video_id": f"video{n}", "split": split(n)} for n in numbers]
    return {"videos": videos, "sentences": [video | {"caption": "a car"} for video in videos]}


def coco(names):
    return {"annotations": [{"image_id": name, "caption": "a car"} for name in names]}


def rows(names, **fields):
    return [{"file_name": name, "caption": "a car"} | fields for name in names]


def splits_in(path):
    return {name: video.split for name, video in read_captioned(path).items()}


def prepared(source, name="folder", **fields):
    cache = (source if source.is_dir() else source.parent).with_name("cache")
    return prepare(DataSpec(name, str(source), **fields), cache)


def sides(dataset):
    return {name: split for split, stored in dataset.splits.items() for name in ids(stored)}


def write_features(root, names, contents):
    for name, content in zip(names, contents, strict=True):
        np.save(root / name, np.full((2, 3), content, np.float32))


def predictions_of(names):
    return dict.fromkeys(names, "a car")


MSRVTT_FILES = {
    "MSRVTT_data.json": videodatainfo,
    "annotation/MSR_VTT.json": lambda numbers: coco(f"video{n}" for n in numbers),
    "metadata.jsonl": lambda numbers: rows(f"video{n}.npy" for n in numbers),
}


@pytest.mark.parametrize("name", MSRVTT_FILES)
def test_msrvtt_without_a_division_has_its_published_split(name, root):
    path = save(root / name, MSRVTT_FILES[name](ALL))
    assert Counter(splits_in(root).values()) == {"train": 6513, "val": 497, "test": 2990}
    assert len(read_references(path, "test", True, set()).videos) == 2990

    save(path, MSRVTT_FILES[name](EDGES))
    write_features(root, [f"video{n}" for n in EDGES], EDGES)
    found = sides(prepared(root))
    assert {id.removesuffix(".npy"): s for id, s in found.items()} == {
        f"video{number}": split for number, split in EDGES.items()
    }
    test = [id for id in found if found[id] == "test"]
    assert capera_jax.score(predictions_of(test), path, split="test")["count"] == 2


def test_the_published_split_is_that_of_the_real_clips(real_data, root):
    stated = splits_in(real_data / "msrvtt")
    path = save(root / "metadata.jsonl", rows(name.partition("/")[2] for name in stated))
    assert list(splits_in(path).values()) == list(stated.values())


NINE_K = [number for number in ALL if number < 7010 or number % 3 or number > 9995][:9000]


@pytest.mark.parametrize(
    ("name", "content", "counts"),
    [
        ("MSRVTT_data.json", videodatainfo(NINE_K), {"train": 9000}),
        ("msrvtt_train_miech.json", videodatainfo(EDGES), {"train": 6}),
        ("train_val_videodatainfo.json", videodatainfo([0, 7009]), {"train": 2}),
        ("metadata.jsonl", rows([f"video{n}.mp4" for n in EDGES], split="train"), {"train": 6}),
        (
            "MSRVTT_data.json",
            videodatainfo(EDGES, lambda number: "train" if number else "test"),
            {"train": 5, "test": 1},
        ),
    ],
    ids=["9k", "named", "7k", "marked", "own test"],
)
def test_a_split_that_someone_chose_is_kept(name, content, counts, root):
    assert Counter(splits_in(save(root / name, content)).values()) == counts


def test_ones_own_numbered_clips_are_not_taken_for_msrvtt(root):
    names = [f"video{number}.mp4" for number in range(1, 7500)]
    assert splits_in(save(root / "metadata.jsonl", rows(names))) == {
        n: hashed_split(n) for n in names
    }


def test_msvd_has_its_usual_split_in_another_format_of_file(root):
    names = ["-4wsuPCjDBc_5_15", "bQJQGoJF7_k_145_153", "bQJQGoJF7_k_162_169", "zzit5b_-ukg_5_20"]
    save(root / "captions.json", coco(names))
    assert list(splits_in(root).values()) == ["train", "train", "val", "test"]


def test_msvd_files_that_someone_divided_again_keep_that_split(root):
    (root / "sents_train_lc_nopunc.txt").write_text("vid1970\ta car")
    (root / "sents_test_lc_nopunc.txt").write_text("vid1\ta car")
    assert splits_in(root) == {"vid1970": "train", "vid1": "test"}


def test_a_column_or_folders_of_split_names_give_the_split_under_any_heading(root):
    stated = {f"{number}.mp4": "test" if number % 2 else "train" for number in range(20)}
    content = [row | {"usage": stated[row["file_name"]]} for row in rows(stated)]
    assert splits_in(save(root / "metadata.jsonl", content)) == stated
    content[0]["usage"] = "holdout"
    with pytest.raises(InputError, match=r"0\.mp4: the split is 'holdout'"):
        splits_in(save(root / "metadata.jsonl", content))
    nested = {f"videos/{split}2024/{name}": split for name, split in stated.items()}
    assert splits_in(save(root / "metadata.jsonl", rows(nested))) == nested


@pytest.fixture(params=["metadata.jsonl", "captions.json"])
def twins(request, root):
    """Writes 60 feature files, of which file n and file n + 30 are the same, and their captions."""
    names = [f"{number}.npy" for number in range(60)]
    write_features(root, names, [number % 30 for number in range(60)])
    assert any(hashed_split(names[n]) != hashed_split(names[n + 30]) for n in range(30))
    return save(root / request.param, rows(names) if "meta" in request.param else coco(names))


def test_identical_media_share_a_split_in_training_and_scoring(twins):
    dataset = prepared(twins)
    assert all(len(split) and not dataset.shared_media(n) for n, split in dataset.splits.items())
    for name in ("val", "test"):
        predictions = predictions_of(ids(dataset.splits[name]))
        scores = capera_jax.score(predictions, twins, split=name)
        assert scores["count"] == len(predictions) and "left_out" not in scores
    assert compare(predictions, predictions, twins, "test").scores["count"] == len(predictions)
    if twins.suffix == ".jsonl":  # As `augment` writes them down.
        assert splits_in(twins) == sides(dataset)


def test_a_run_of_an_earlier_release_keeps_its_split_with_a_warning(twins, warnings):
    earlier = prepared(twins, split_rules=1)
    assert sides(earlier) == {name: hashed_split(name) for name in sides(earlier)}
    again = prepared(twins, earlier_digest=earlier.digest)
    assert (again.digest, again.split_rules) == (earlier.digest, 1)
    assert "keeps the split that an earlier release gave" in warnings.text
    other_host = DataSpec("folder", str(twins), earlier_digest=earlier.digest)
    assert prepare(other_host, twins.parent.with_name("host"), again.key).digest == earlier.digest

    predictions = predictions_of(ids(earlier.splits["test"]))
    assert capera_jax.score(predictions, twins, split="test")["count"] == len(predictions)
    assert prepared(twins, earlier_digest="other data").digest == prepared(twins).digest
    assert prepared(twins).digest != earlier.digest


def test_a_set_without_copies_keeps_its_split_and_its_digest(root, warnings):
    names = [f"{number}.npy" for number in range(40)]
    write_features(root, names, range(40))
    save(root / "metadata.jsonl", rows(names))
    earlier, today = prepared(root, split_rules=1), prepared(root)
    assert (today.digest, today.key) == (earlier.digest, earlier.key)
    assert sides(today) == {name: hashed_split(name) for name in names}
    prepared(root, earlier_digest=earlier.digest)
    assert "earlier release" not in warnings.text


def test_a_copy_joins_a_stated_split_and_stated_splits_stay(root):
    write_features(root, "abcd", [1, 1, 2, 2])
    stated = {"a.npy": None, "b.npy": "val", "c.npy": "train", "d.npy": "test"}
    save(root / "metadata.jsonl", [rows([name], split=split)[0] for name, split in stated.items()])
    assert hashed_split("a.npy") != "val" and sides(prepared(root)) == stated | {"a.npy": "val"}


def test_spans_of_one_youtube_video_share_a_split(root):
    spans = [f"Ptf_2VRj-V0_{start:06}_{start + 10:06}.mp4" for start in range(0, 400, 10)]
    others = [f"Camera_east_1_{number}.mp4" for number in range(2, 40)]
    found = splits_in(save(root / "metadata.jsonl", rows(spans + others)))
    assert len({found[name] for name in spans}) == 1 < len(set(map(hashed_split, spans)))
    assert [found[name] for name in others] == list(map(hashed_split, others))


def test_groups_that_share_a_member_move_as_one():
    splits = {"a": "test", "b": "train", "c": "val", "d": "train"}
    moved = split_assignment.moves_for_groups(splits, splits, [["a", "b"], ["c", "d"], ["b", "d"]])
    assert moved == dict.fromkeys("bcd", "test")


def test_copies_are_distinguished_from_files_that_only_begin_alike(root):
    contents = {"a": bytes(20_000), "b": bytes(20_000), "c": bytes(19_999) + b"1"}
    for name, content in contents.items():
        (root / name).write_bytes(content)
        (root / f"{name}_frames").mkdir()
        (root / f"{name}_frames/1.png").write_bytes(content)
    media = {name: Location(name) for name in [*(path.name for path in root.iterdir()), "absent"]}
    assert sorted(map(sorted, find_copies(root, media))) == [["a", "b"], ["a_frames", "b_frames"]]


def test_val_is_carved_from_activitynet_without_parting_copies(root):
    names = [f"v_{number}" for number in range(120)]
    entry = {"duration": 2, "timestamps": [[0, 2]], "sentences": ["a car"]}
    train = save(root / "train.json", dict.fromkeys(names, entry))
    save(root / "val_1.json", {"v_test": entry})
    with h5py.File(root / "c3d.hdf5", "w") as file:
        for number, name in enumerate(names):
            file[f"{name}/c3d_features"] = np.array([[0.0], [number % 60]])
        file["v_test/c3d_features"] = np.ones((3, 1))
    assert prepared(root, "activitynet", split_rules=1).shared_media("val")
    dataset = prepared(root, "activitynet")
    val = ids(dataset.splits["val"])
    assert val and not dataset.shared_media("val") and list(dataset.references["val"][0]) == val
    assert capera_jax.score(predictions_of(val), train, split="val")["count"] == len(val)


def test_val_is_carved_from_capera_without_parting_copies(root):
    names = {"train": [f"Fire_{number:03}.mp4" for number in range(20)], "test": ["Fire_000.mp4"]}
    for (split, own), folder in zip(names.items(), ["Tra", "Test"], strict=True):
        entries = [{"video_id": n, "annotation": {"English_caption": ["a car"]}} for n in own]
        save(root / f"CapERA_DATASET_{split}.json", {"ERA_caption": entries})
        (root / f"Videos/{folder}/Fire").mkdir(parents=True)
        for number, name in enumerate(own):
            (root / f"Videos/{folder}/Fire/{name}").write_bytes(clip(number))
    references = root / "CapERA_DATASET_train.json"
    assert (
        capera_jax.score(predictions_of(names["train"][18:]), references, split="val")["count"] == 2
    )
    shutil.copy(root / "Videos/Tra/Fire/Fire_003.mp4", root / "Videos/Tra/Fire/Fire_019.mp4")
    assert ids(prepared(root, "capera").splits["val"]) == ["Fire_018.mp4"]


def test_a_file_without_splits_is_scored_whole_if_all_of_it_is_predicted(root):
    names = [f"{number}.mp4" for number in range(40)]
    path = save(root / "metadata.jsonl", rows(names))
    scores = capera_jax.score(predictions_of(names), path, split="test")
    assert scores["count"] == 40 and "seen_in_train" not in scores
    assert compare(predictions_of(names), predictions_of(names), root, "test").scores["count"] == 40
    assert capera_jax.score({7: "a car"}, {7: ["a car"]}, split="test")["count"] == 1


@pytest.mark.parametrize("part", ["half of all", "half of test"])
def test_predictions_that_fit_no_assigned_split_get_the_true_cause(part, root):
    names = [f"{number}.mp4" for number in range(40)]
    path = save(root / "metadata.jsonl", rows(names))
    chosen = names if part == "half of all" else [n for n in names if hashed_split(n) == "test"]
    with pytest.raises(InputError, match="gives no split for 40 of its 40 videos") as error:
        capera_jax.score(predictions_of(chosen[::2]), path, split="test")
    assert "Choose a split" not in str(error.value)


def test_times_under_other_headings_are_not_ignored_if_they_lie_within_the_files(root):
    (root / "a.mp4").write_bytes(encode(50))  # It lasts 5 s.
    save(root / "metadata.jsonl", rows(["a.mp4"], split="train", start_time=137, end_time=142))
    assert len(prepared(root).splits["train"]) == 1
    save(root / "metadata.jsonl", rows(["a.mp4"], split="train", start_time=1, end_time=2))
    with pytest.raises(InputError, match=r"a\.mp4 lasts 5 s.*call the columns start and end"):
        prepared(root)
    digest = prepared(root, split_rules=1).digest
    assert prepared(root, earlier_digest=digest).digest == digest
