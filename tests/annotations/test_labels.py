"""The label column of a metadata file."""

import json

import pytest

from capera_jax.annotations.readers import read_annotations


def labels_in(folder, text, name="metadata.csv"):
    (folder / name).write_text(text, "utf-8")
    return {id: video.labels for id, video in read_annotations(folder / name).items()}


@pytest.mark.parametrize("heading", ["label", "Label", "labels", "Class", "class name", "category"])
def test_a_label_is_read_under_its_usual_headings(heading, tmp_path, warnings):
    text = f"file_name,{heading},caption\na.mp4, fire ,smoke\na.mp4,,flames\nb.mp4,NA,a boat"
    assert labels_in(tmp_path, text) == {"a.mp4": (("fire",),), "b.mp4": ()}
    assert "not used" not in warnings.text


def test_each_event_has_labels_of_its_own_in_order_of_time(tmp_path):
    rows = ["a.mp4,8,9,,rests", "a.mp4,4,8,mix,stirs", "a.mp4,0,4,cut,cuts", "a.mp4,0,4,peel,peels"]
    text = "\n".join(["file_name,start,end,label,caption", *rows])
    assert labels_in(tmp_path, text) == {"a.mp4": (("cut", "peel"), ("mix",), ())}


@pytest.mark.parametrize(
    ("value", "labels"),
    [
        (0, ("0",)),
        (3.0, ("3",)),
        ("1.05", ("1.05",)),
        (False, ("False",)),
        (["fire", None, "smoke", "fire"], ("fire", "smoke")),
        ("['fire', 'smoke']", ("fire", "smoke")),
        ("[0, 3]", ("0", "3")),
        ("[0 3]", ("0", "3")),
        ("['fire' ... 'smoke']", ("['fire' ... 'smoke']",)),
        ({"id": 1}, ("{'id': 1}",)),
        ("cafe\u0301\nbar", ("café bar",)),
        ("\ud800", ("\\ud800",)),
    ],
)
def test_no_label_is_refused(value, labels, tmp_path):
    row = json.dumps({"file_name": "a.mp4", "caption": "a boat", "label": value})
    assert labels_in(tmp_path, row, "metadata.jsonl") == {"a.mp4": (labels,)}


@pytest.mark.parametrize(
    ("value", "labels"),
    [
        (["mix", "cut"], (("cut",), ("mix",))),
        ([None, [1, 2]], (("1", "2"), ())),
        (7, (("7",),) * 2),
    ],
)
def test_a_row_of_several_spans_may_have_a_label_for_each(value, labels, tmp_path):
    row = {"file_name": "a.mp4", "timestamps": [[4, 8], [0, 4]], "sentences": ["x", "y"]}
    text = json.dumps(row | {"labels": value})
    assert labels_in(tmp_path, text, "metadata.jsonl") == {"a.mp4": labels}


def test_a_column_of_splits_is_no_label_whatever_it_is_called(tmp_path):
    text = "file_name,label,class,caption\na.mp4,train,boat,x\nb.mp4,test,train,y"
    assert labels_in(tmp_path, text) == {"a.mp4": (("boat",),), "b.mp4": (("train",),)}


def test_labels_that_differ_only_in_case_get_a_warning(tmp_path, warnings):
    labels_in(tmp_path, "file_name,label,caption\na.mp4,Fire,x\nb.mp4,fire,y\nc.mp4,flood,z")
    assert "scored as different classes: Fire and fire." in warnings.text
