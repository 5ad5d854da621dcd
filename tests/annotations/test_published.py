"""Reads the benchmarks' files, each made up here in the layout that its publisher describes."""

import json

import h5py
import numpy as np
import pytest
from PIL import Image

import capera_jax
from capera_jax.annotations.readers import read_annotations
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources.formats import DataSpec
from capera_jax.errors import InputError
from capera_jax.metrics import meteor
from capera_jax.storage.files import file_digest
from tests.support.commands import CLIPS, flags, on_data, read, render, succeed

COLOURS = ["red", "blue", "green", "white", "yellow", "black", "red"]
SPLITS = ["train", "train", "val", "val", "test", "test", "test"]  # The last one's media is absent.
# Real names from either side of the usual split's two boundaries.
MSVD = ["-4wsuPCjDBc_5_15", "bQJQGoJF7_k_145_153", "bQJQGoJF7_k_162_169", "eyMYc-37Sk4_0_10"]
MSVD += ["eyhzdC936uk_15_27", "f-24IxG9ijw_25_40", "zzit5b_-ukg_5_20"]


def predictions_of(number):
    return [f"a {COLOURS[number]} car drives over sand {number}", f"car {number} is on the move"]


def of(split):
    return [number for number, own in enumerate(SPLITS) if own == split]


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def media(root, names):
    for number, name in enumerate(names[:-1]):
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in (".jpg", ".tif"):
            Image.new("RGB", (40 + number, 40), COLOURS[number]).save(path)
        else:
            render(path, "red", seconds=2 + number)


def msrvtt(root):
    ids = [f"video{number}" for number in range(7)]
    for name, numbers in {"train_val": of("train") + of("val"), "test": of("test")}.items():
        cut = {"category": 9, "url": "", "start time": 137.72, "end time": 149.44}
        videos = [
            cut | {"id": n, "video_id": ids[n], "split": SPLITS[n].replace("val", "validate")}
            for n in numbers
        ]
        rows = [
            {"sen_id": 0, "video_id": ids[n], "caption": t}
            for n in numbers
            for t in predictions_of(n)
        ]
        content = {"info": {"year": "2016"}, "videos": videos, "sentences": rows}
        save(root / f"{name}_videodatainfo.json", content)
    media(root, [f"{'Test' if n > 3 else 'TrainVal'}Video/{id}.mp4" for n, id in enumerate(ids)])
    return ids, "test_videodatainfo.json"


def vatex(root):
    ids = [f"Ptf_2VRj-V{number}_000122_000132" for number in range(7)]
    names = {"train": "training_v1.0", "val": "validation_v1.0", "test": "public_test_english_v1.1"}
    for split, name in names.items():
        rows = [
            {"videoID": ids[n], "enCap": predictions_of(n), "chCap": ["一辆车"]} for n in of(split)
        ]
        save(root / f"vatex_{name}.json", rows)
    save(root / "vatex_private_test_without_annotations.json", [{"videoID": "a_000001_000011"}])
    media(root, [f"videos/{id}.mp4" for id in ids])
    return ids, "vatex_public_test_english_v1.1.json"


def youcook2(root):
    ids, subsets = [f"GLd3aX16zB{number}" for number in range(7)], {"train": "training"}
    subsets |= {"val": "validation", "test": "testing"}
    database = {
        id: {
            "duration": 2.0,
            "subset": subsets[SPLITS[n]],
            "recipe_type": "113",
            "annotations": [
                {"segment": [k, k + 1], "id": k, "sentence": text}
                for k, text in enumerate(predictions_of(n))
            ],
        }
        for n, id in enumerate(ids)
    }
    save(root / (name := "annotations/youcookii_annotations_trainval.json"), {"database": database})
    media(root, [f"raw_videos/{subsets[SPLITS[n]]}/113/{id}.mkv" for n, id in enumerate(ids)])
    return ids, name


def msvd_descriptions(root):
    lines = [f"{id} {text}" for n, id in enumerate(MSVD) for text in predictions_of(n)]
    save(root / "AllVideoDescriptions.txt", "\n".join(["# A heading", "#", "", *lines, MSVD[0]]))
    media(root, [f"YouTubeClips/{id}.avi" for id in MSVD])
    return MSVD, "AllVideoDescriptions.txt"


def msvd_corpus(root):
    lines = ["VideoID,Start,End,WorkerID,Source,AnnotationTime,Language,Description"]
    for n, id in enumerate(MSVD):
        clip = ",".join(id.rsplit("_", 2))
        lines += [f'{clip},588702,clean,55,English,"{text}"' for text in [*predictions_of(n), ""]]
        lines += ["", f"{clip},588702,unverified,55,German,Ein Auto"]
    save(root / "video_corpus.csv", "\n".join(lines))
    media(root, [f"YouTubeClips/{id}.avi" for id in MSVD])
    return MSVD, "video_corpus.csv"


def msvd_numbered(root):
    ids = [f"vid{number}" for number in (1, 1200, 1201, 1300, 1301, 1302, 1970)]
    for split in set(SPLITS):
        lines = [f"{ids[n]}\t{text}\n" for n in of(split) for text in predictions_of(n)]
        save(root / f"sents_{split}_lc_nopunc.txt", "".join(lines))
    save(root / "youtube_mapping.txt", "\n".join(map("{} {}".format, MSVD, ids)))
    media(root, [f"YouTubeClips/{id}.avi" for id in MSVD])
    return ids, "sents_test_lc_nopunc.txt"


def image(number, **fields):
    sentences = [
        {"raw": f"{text} .", "tokens": text.split(), "imgid": 0} for text in predictions_of(number)
    ]
    return {"imgid": number, "split": SPLITS[number], "sentences": sentences} | fields


def ucm(root):
    ids = [f"{number}.tif" for number in range(7)]
    images = [image(n, filename=id) for n, id in enumerate(ids)]
    save(root / "dataset.json", {"images": images, "dataset": "UCM"})
    media(root, [f"imgs/{id}" for id in ids])
    return ids, "dataset.json"


def karpathy_coco(root):
    images = [image(n, cocoid=90 + n, filepath=f"part{n}", filename="same.jpg") for n in range(6)]
    images.append(image(6, cocoid=96, filepath="part6", filename="other.jpg"))
    images[0]["split"] = "restval"
    save(root / "dataset_coco.json", {"images": images, "dataset": "coco"})
    media(root, [f"{each['filepath']}/{each['filename']}" for each in images])
    return [str(90 + number) for number in range(7)], "dataset_coco.json"


def coco(root):
    for split in set(SPLITS):
        images = [{"id": n, "file_name": f"{n:012}.jpg"} for n in of(split)]
        rows = [
            {"image_id": n, "id": 0, "caption": f"{t}\n"}
            for n in of(split)
            for t in predictions_of(n)
        ]
        save(
            root / f"annotations/captions_{split}2017.json", {"images": images, "annotations": rows}
        )
    save(root / "annotations/instances_train2017.json", "never read")
    media(root, [f"{split}2017/{n:012}.jpg" for n, split in enumerate(SPLITS)])
    return [*map(str, range(7))], None


def pycocoevalcap(root):
    for split in set(SPLITS):
        rows = {
            f"c{n}": [{"image_id": f"c{n}", "caption": t} for t in predictions_of(n)]
            for n in of(split)
        }
        save(root / f"captions_{split}.json", rows)
    media(root, [f"c{number}.mp4" for number in range(7)])
    return [f"c{number}" for number in range(7)], None


LAYOUTS = [msrvtt, vatex, youcook2, msvd_descriptions, msvd_corpus, msvd_numbered, ucm]
LAYOUTS += [karpathy_coco, coco, pycocoevalcap]


@pytest.fixture(autouse=True)
def without_meteor(monkeypatch):
    monkeypatch.setattr(meteor, "find_jar", lambda: None)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_download_trains_and_scores_with_its_own_split(layout, root, tmp_path):
    ids, test_file = layout(root)
    fields = on_data(CLIPS, root) | {"cache_dir": tmp_path / "cache"}
    fields |= {"train.steps": 2}
    result = succeed("--config=timesformer", *flags(fields), f"--workdir={tmp_path / 'run'}")
    assert "1 videos are left out" in result.err

    dataset = prepare(DataSpec("folder", str(root)), tmp_path / "cache")
    for name, split in dataset.splits.items():
        present = [number for number in of(name) if number < 6]
        assert [example.id for example in split.examples] == [ids[n] for n in present]
        written = [text.removesuffix(" .") for text in split.captions()]
        assert written == [text for number in present for text in predictions_of(number)]
    assert not dataset.shared_media("train")

    ours = read(tmp_path / "run/scores/test.json")
    for references in filter(None, [root, test_file and root / test_file]):
        scores = capera_jax.score(tmp_path / "run/predictions/test.json", references, split="test")
        assert scores["left_out"] == ours["left_out"] == 1
        assert scores["rouge_l"] == pytest.approx(ours["rouge_l"])
        assert scores["count"] == ours["count"]


@pytest.mark.parametrize("name", ["msrvtt", "karpathy", "pycocoevalcap_dict"])
def test_the_shared_samples_equal_their_predictions(real_data, name):
    folder = real_data / "awkward"
    scores = capera_jax.score(folder / "predictions.json", folder / f"{name}.json")
    assert scores["bleu_4"] == pytest.approx(100)


def test_youcook2_is_scored_by_its_timed_events(root):
    ids, name = youcook2(root)
    rows = [{"timestamp": [k, k + 1], "sentence": text} for k, text in enumerate(predictions_of(2))]
    submission = {"results": {ids[2]: rows}}
    scores = capera_jax.score(submission, root / name, split="validation", protocol="activitynet")
    assert (scores["count"], scores["recall"]) == (2, 50)


def test_loaded_dictionaries_of_pycocoevalcap_serve_on_both_sides():
    truths = {n: [{"image_id": n, "caption": text} for text in predictions_of(n)] for n in range(3)}
    guesses = {n: [{"image_id": n, "caption": predictions_of(n)[0]}] for n in range(3)}
    assert capera_jax.score(guesses, truths)["bleu_4"] == pytest.approx(100)


def test_a_whole_split_without_predictions_is_a_mistake_and_not_missing_videos(root):
    ids, name = ucm(root)
    with pytest.raises(InputError, match="Choose a split with --split"):
        capera_jax.score({ids[n]: "a car" for n in of("test")}, root / name)


@pytest.mark.parametrize("kind", ["npy", "hdf5"])
def test_features_stand_in_for_the_videos(kind, root, tmp_path):
    ids, _ = vatex(root)
    arrays = {id: np.full((1, 5, 3), number, np.float32) for number, id in enumerate(ids)}
    if kind == "hdf5":
        with h5py.File(root / "i3d.hdf5", "w") as file:
            file.update(arrays)
    for id in ids if kind == "npy" else ():
        np.save(root / f"{id}.npy", arrays[id])
    dataset = prepare(DataSpec("folder", str(root)), tmp_path / "cache")
    assert (dataset.feature_width, dataset.splits["test"].features(2)[0, 0]) == (3, 6)


def test_a_file_in_annotations_finds_its_media_and_a_late_download(root, tmp_path):
    ids, name = youcook2(root)
    spec = DataSpec("folder", str(root / name))
    assert prepare(spec, tmp_path / "cache").left_out["test"] == [ids[6]]
    render(root / f"{ids[6]}.webm", "blue", "red")
    assert prepare(spec, tmp_path / "cache").left_out["test"] == []


def test_metadata_goes_before_a_published_file_and_two_sets_are_refused(root, tmp_path):
    ucm(root)
    msrvtt(root)
    with pytest.raises(InputError, match=r"several sets.*videodatainfo\.json, dataset\.json"):
        prepare(DataSpec("folder", str(root)), tmp_path / "cache")
    save(root / "metadata.jsonl", {"file_name": "imgs/1.tif", "split": "train", "text": "a car"})
    assert len(prepare(DataSpec("folder", str(root)), tmp_path / "cache").splits["train"]) == 1


def test_an_id_in_two_files_is_refused(root, tmp_path):
    pycocoevalcap(root)
    save(root / "captions_val.json", {"c0": ["a car"]})
    with pytest.raises(InputError, match=r"captions_val\.json and a file beside it both hold c0"):
        prepare(DataSpec("folder", str(root)), tmp_path / "cache")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"videos": [{"video_id": "a", "split": "later"}]}, "entry 1: the split is 'later'"),
        ({"sentences": [{"video_id": "a"}]}, 'entry 1: expected "sentences"'),
        ([{"videoID": "a", "enCap": [3]}], "entry 1: captions must be"),
        ({"database": {"a": {"duration": 9, "annotations": [{"segment": [0, 4]}]}}}, "a: expected"),
        ({"images": [{"filename": "a", "sentences": ["a car"]}]}, 'expected "sentences"'),
        ("vid1\ta car\nwhat is this", "line 2: expected an MSVD clip"),
        ("VideoID,Start,End,Text\na,1,2,a car", "with Language and Description"),
    ],
)
def test_a_faulty_file_is_refused_with_its_place(content, cause, root):
    save(root / "file", content)
    with pytest.raises(InputError, match=cause):
        read_annotations(root / "file")


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("quote", ["", '"'])
def test_msvds_corpus_is_read_as_a_spreadsheet_saves_it_again(separator, quote, root):
    rows = ["VideoID|Start|End|Language|Description", "mv89psg6zh4|33|46|English|A bird"]
    cells = ([f"{quote}{cell}{quote}" for cell in row.split("|")] for row in rows)
    save(root / "corpus.csv", "\n".join(map(separator.join, cells)))
    [(name, video)] = read_annotations(root / "corpus.csv").items()
    assert (name, video.events[0].captions) == ("mv89psg6zh4_33_46", ("A bird",))


def photos(root, files, stated):
    """Saves the files, and COCO captions of the stated names. Gives each id's file, by split."""
    for number, name in enumerate(files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8 + number, 8)).save(root / name)
    for caption_file, names in stated.items():
        images = [{"id": id, "file_name": name} for id, name in names.items()]
        rows = [{"image_id": id, "caption": "a car"} for id in names]
        save(root / caption_file, {"images": images, "annotations": rows})
    by_digest = {file_digest(root / name): name for name in files}
    dataset = prepare(DataSpec("folder", str(root)), root.with_name("cache"))
    splits = dataset.splits.items()
    return {(name, e.id): by_digest[e.digest] for name, split in splits for e in split.examples}


def test_a_photo_is_not_mistaken_for_its_mask_or_another_splits_namesake(root):
    files = ["annotations/train/1.png", "test/1.jpg", "train/1.jpg", "test/2.jpg", "demo.gif"]
    stated = {"captions_train.json": {7: "1.jpg", 6: "2.jpg"}}
    stated["captions_test.json"] = {8: "1.jpg", 9: "2.jpg"}
    expected = {("train", "7"): files[2], ("test", "8"): files[1], ("test", "9"): files[3]}
    assert photos(root, files, stated) == expected


def test_a_missing_photo_does_not_borrow_the_one_that_is_named_as_its_id(root):
    stated = {"captions_train.json": {1: "2.jpg", 2: "3.jpg"}}
    assert photos(root, ["2.jpg"], stated) == {("train", "1"): "2.jpg"}


def test_photos_that_cannot_be_told_apart_are_refused(root):
    with pytest.raises(InputError, match=r"any of images/1\.jpg, masks/1\.jpg"):
        photos(root, ["images/1.jpg", "masks/1.jpg"], {"captions_train.json": {1: "1.jpg"}})


def test_folders_named_for_splits_are_kept(root):
    files = [f"{split}/{number}.jpg" for split in ("train", "test") for number in range(4)]
    found = photos(root, files, {"captions.json": dict(enumerate(files))})
    assert [split for split, _ in found] == ["train"] * 4 + ["test"] * 4


@pytest.mark.parametrize("name", ["test", "Testing"])
def test_an_undivided_file_scores_the_split_that_training_gave_it(name, root):
    files = [f"{number}.jpg" for number in range(40)]
    found = photos(root, files, {"captions.json": dict(enumerate(files))})
    predictions = {id: "a car" for split, id in found if split == "test"}
    scores = capera_jax.score(predictions, root / "captions.json", split=name)
    assert 0 < scores["count"] == len(predictions) < 10 and "left_out" not in scores


@pytest.mark.parametrize(
    "more", [{"videos": [{"video_id": "a"}]}, {"images": [{"id": "a", "sentences": 1}]}]
)
def test_coco_stays_coco_beside_another_formats_keys(more, root):
    save(root / "file", {"annotations": [{"image_id": "a", "caption": "a car"}]} | more)
    assert read_annotations(root / "file")["a"].events[0].captions == ("a car",)
