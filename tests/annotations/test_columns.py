"""Metadata is read when its columns have other names than ours."""

import json
import math

import pytest

from capera_jax.annotations import metadata
from capera_jax.annotations.readers import read_annotations
from capera_jax.annotations.records import Event
from capera_jax.errors import InputError

EVENTS = (Event(0, 4, ("a boat",)), Event(4, 69.5, ("smoke",)))


@pytest.fixture
def read(tmp_path):
    def read(content):
        is_table = isinstance(content, str)
        path = tmp_path / ("metadata.csv" if is_table else "metadata.jsonl")
        path.write_text(content if is_table else "\n".join(map(json.dumps, content)))
        return read_annotations(path, metadata.FORMAT)

    return read


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"timestamp": [0, 4]}, {"timestamp": [4, 69.5]}),
        ({"segment": ["0:00", "0:04"]}, {"segment": ["0:04", "1:09.5"]}),
        ({"timestamps": [[0, 4]]}, {"timestamps": [[4, 69.5]]}),
        ({"span": {"start": 0, "end": 4}}, {"span": {"start": 4, "end": 69.5}}),
        ({"start": 0, "duration": 4}, {"start": 4, "duration": 65.5}),
        ({"start_time": 0, "end_time": 4}, {"start_time": 4, "end_time": 69.5}),
        ({"StartSec": 0, "StopSec": 4}, {"StartSec": 4, "StopSec": 69.5}),
        ({"timestamp": 0, "duration": 4}, {"timestamp": 4, "duration": 65.5}),
        ({"from": 0, "to": 4}, {"from": 4, "to": 69.5}),
        ({"start": 0, "stop": 4}, {"start": 4, "stop": 69.5}),
    ],
    ids=str,
)
def test_the_usual_names_for_times_give_events(read, first, second, warnings):
    rows = [first | {"caption": "a boat"}, second | {"caption": "smoke"}]
    assert read([row | {"file_name": "a.mp4"} for row in rows])["a.mp4"].events == EVENTS
    assert "not used" not in warnings.text


@pytest.mark.parametrize(
    "cells",
    [
        ("[0, 4]", "[4, 69.5]"),
        ("[0,4]", "[4,69.5]"),
        ("(0.0, 4.0)", "(4.0, 69.5)"),
        ("[0. 4.]", "[ 4.  69.5]"),
        ("['0:00', '0:04']", "['0:04', '1:09.5']"),
        ("0-4", "4-69,5"),
        ("0s – 4s", "4s – 69.5s"),
        ("00:00:00,000 --> 00:00:04,000", "00:00:04,000 --> 00:01:09,500"),
    ],
    ids=str,
)
def test_a_table_may_have_a_span_in_one_cell(read, cells):
    table = 'file_name,timestamp,caption\na.mp4,"{}",a boat\na.mp4,"{}",smoke\n'.format(*cells)
    assert read(table)["a.mp4"].events == EVENTS


def test_a_row_may_list_its_spans_and_a_sentence_for_each(read):
    row = {"video": "a.mp4", "timestamps": [[0, 4], [4, 69.5]], "sentences": ["a boat", "smoke"]}
    assert read([row])["a.mp4"].events == EVENTS
    table = '{},{},{}\n"{}","{}","{}"'.format(*row, *row.values())
    (read_back,) = read(table).values()
    assert read_back.events == EVENTS
    with pytest.raises(InputError, match="line 1: 2 spans but 1 captions"):
        read([row | {"sentences": ["a boat"]}])
    with pytest.raises(InputError, match="line 3: timestamps is 7"):
        read([row, row, row | {"timestamps": 7}])


@pytest.mark.parametrize("heading", ["subset", "Set", "partition", "data_split", "split name"])
def test_the_usual_names_for_the_split_keep_test_clips_out_of_train(read, heading):
    rows = "".join(f"{n}.mp4,testing,a boat\n" for n in range(9))
    assert {video.split for video in read(f"file_name,{heading},text\n{rows}").values()} == {"test"}
    with pytest.raises(InputError, match="line 11: the split is 'holdout'"):
        read(f"file_name,{heading},text\n{rows}b.mp4,holdout,a car")


def test_what_only_looks_like_a_time_or_a_split_is_named_and_not_used(read, warnings):
    others = {"timestamp": "2024-05-01 10:00", "segment": 3, "duration": 9, "subset": "night"}
    others |= {"start_time": 137, "end_time": 146, "description": "more", "pilot": "", "": 0}
    row = {"file_name": "a.mp4", "caption": "a boat"} | others
    assert read([row, row])["a.mp4"].events == (Event(0, math.inf, ("a boat",) * 2),)
    assert f"not used: {', '.join(others)}''." in warnings.text


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("phase", ("takeoff", "test")),
        ("from", ("alice", "bob")),
        ("time", ("14:00-15:00", "15:00-16:00")),
        ("timestamp", ("2023-05", "2023-06")),
        ("start_time", ("2024-05-01 10:00", "2024-05-01 11:00")),
        ("start_time", ("1714557600", "1714561200")),
    ],
)
def test_a_usual_name_with_other_values_is_not_used(read, heading, cells, warnings):
    rows = "".join(f"a.mp4,{cell},a boat\n" for cell in cells)
    assert len(read(f"file_name,{heading},text\n{rows}")["a.mp4"].events) == 1
    assert f"not used: {heading}." in warnings.text


def test_events_may_differ_in_their_ends_alone_and_a_blank_split_gives_way(read):
    table = "file_name,split,subset,start_time,end_time,text\na,,test,0,4,x\na,,test,0,50,y"
    assert (read(table)["a"].split, [e.end for e in read(table)["a"].events]) == ("test", [4, 50])
