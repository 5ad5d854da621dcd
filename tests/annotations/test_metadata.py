import csv
import io
import json
import math
import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capera_jax.annotations import metadata
from capera_jax.annotations.readers import read_annotations
from capera_jax.annotations.records import Annotation, Event
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources.formats import DataSpec
from capera_jax.errors import InputError
from tests.support.footage import clip, number_of, sample_frames

CLEAN = (
    '{"file_name": "clips/a.mp4", "split": "train", "captions": ["a café", "a roof"]}\n'
    '{"file_name": "b.mp4", "split": "val", "captions": ["a boat"]}\n'
)
ROWS = {
    "clips/a.mp4": Annotation((Event(0, math.inf, ("a café", "a roof")),), split="train"),
    "b.mp4": Annotation((Event(0, math.inf, ("a boat",)),), split="val"),
}
RECORDS = [json.loads(line) for line in CLEAN.splitlines()]
TABLE = (
    "file_name,split,caption\n"
    "clips/a.mp4,train,a café\n"
    "b.mp4,val,a boat\n"
    "clips/a.mp4,train,a roof\n"
)


@pytest.fixture
def saved(tmp_path):
    """Saves a text, by default under a name that says nothing of the format."""

    def save(text, encoding="utf-8", name="captions.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def read_metadata(source):
    return read_annotations(source, metadata.FORMAT)


def splits(source):
    return {name: video.split for name, video in read_metadata(source).items()}


def table(*rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_give_the_same_result(saved, encoding):
    assert read_metadata(saved(CLEAN, encoding)) == ROWS
    assert read_metadata(saved(TABLE, encoding)) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n \n\ufeff"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("a boat", "a\tboat\\u0000"),
        json.dumps(RECORDS, indent=2),
        CLEAN.replace("clips/", ".\\\\clips\\\\"),
        CLEAN.replace('"val"', '" Validation"').replace("file_name", "File Name "),
        CLEAN.replace('"val"', '"dev"').replace("captions", "text"),
        CLEAN.replace('"captions": ["a boat"]', '"caption": " a\\nboat", "text": null, "n": 1'),
        CLEAN.replace(', "a roof"', "") + lines({"file_name": "clips/a.mp4", "text": "a roof"}),
    ],
)
def test_ordinary_variants_of_metadata_equal_the_clean_file(saved, text):
    assert read_metadata(saved(text)) == ROWS


def test_start_and_end_make_events_in_order_of_time(saved):
    spans = [(60, "1:15.5", "lands"), (0, 4, "takes off"), ("0", 4.0, "climbs")]
    rows = [{"file_name": "a.mp4", "start": a, "end": b, "text": text} for a, b, text in spans]
    [row] = read_metadata(saved(lines(*rows))).values()
    assert row.events == (Event(0, 4, ("takes off", "climbs")), Event(60, 75.5, ("lands",)))


def test_split_by_hash_is_about_80_10_10_and_ignores_the_other_rows(saved):
    rows = [{"file_name": f"{n}.mp4", "text": "x"} for n in range(2000)]
    assigned = splits(saved(lines(*rows)))
    assert Counter(assigned.values()) == pytest.approx(
        {"train": 1600, "val": 200, "test": 200}, abs=50
    )
    assert splits(saved(lines(*rows[::-7]))).items() < assigned.items()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"file_name": "c.mp4", "text": "x"', "not valid JSON"),
        ('{"file_name": "c.mp4", "text": "x", "text": "y"}', "'text' occurs twice"),
        ('{"file_name": "c.mp4", "text": "x", "Text": "y"}', "'text' occurs twice"),
        ('"c.mp4"', "expected {"),
        ('{"video": "c.mp4", "text": "x"}', "file_name"),
        ('{"file_name": "c.mp4", "label": "x"}', "found file_name, label"),
        ('{"file_name": "c.mp4", "text": "x", "caption": "y"}', "one of caption"),
        ('{"file_name": "c.mp4", "text": [" "]}', "empty"),
        ('{"file_name": "c.mp4", "text": ""}', "empty"),
        ('{"file_name": "c.mp4", "text": 5}', "string"),
        ('{"file_name": "c.mp4", "text": "half \\ud83d"}', "half of a character"),
        pytest.param(json.dumps({"file_name": "c", "text": "x" * 10_001}), "over", id="long"),
        ('{"file_name": "c.mp4", "text": "x", "split": "eval"}', "'eval'"),
        ('{"file_name": "b.mp4", "text": "x", "split": "test"}', "both val and test"),
        ('{"file_name": "c.mp4", "text": "x", "start": 5, "end": 2}', "from 5 s to 2 s"),
        ('{"file_name": "c.mp4", "text": "x", "end": "1,500"}', "may mean 1500 s"),
        ('{"file_name": "c.mp4", "text": "x", "start": null, "end": 2}', "start is blank"),
        ('{"file_name": "c.mp4", "text": "x", "end": Infinity}', "not a time"),
    ],
)
def test_bad_metadata_names_the_line_and_the_cause(saved, row, cause):
    with pytest.raises(InputError, match="line 4") as error:
        read_metadata(saved(f"{CLEAN}\n{row}\n"))
    assert cause in str(error.value)


CELLS = [line.split(",") for line in TABLE.splitlines()]
TABLES = {
    "semicolons": TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "separator line": "sep=|\r\n" + TABLE.replace(",", "|"),
    "all quoted": table(*CELLS, quoting=csv.QUOTE_ALL),
    "lined up": table(*CELLS, quoting=csv.QUOTE_ALL).replace(",", "  , "),
    "header case": TABLE.replace("file_name,split,caption", " File Name ,SPLIT,Text"),
    "hugging face": TABLE.replace("file_name", "video_file_name").replace("val", "validation"),
    "title": '"Harbour flights, 2024; draft,,\nSource:,flights.xlsx,\n,,\n' + TABLE,
    "empty rows": TABLE.replace("\n", "\n,,\n\n \n"),
    "empty columns": "".join(f",{line},,\n" for line in TABLE.splitlines()),
    "comments": "# a.mp4, b.mp4\n" + TABLE + "# c.mp4,test,not yet\n",
    "backslashes": TABLE.replace("clips/", ".\\clips\\"),
    "row numbers": table(*([n or "", *row] for n, row in enumerate(CELLS))),
    "other columns": table(*([*row[::-1], "note", "note"] for row in CELLS)),
    "commas in a heading": table(*([*row, "tags (a, b, c, d, e)"] for row in CELLS), delimiter=";"),
    "line break": TABLE.replace("a boat", '"a\r\nboat"'),
    "joined files": table(*CELLS[:2]) + "\ufeff" + table(*(CELLS[n][::-1] for n in (0, 2, 3))),
    "numbered columns": "file_name,split,Caption 1,Caption 2\n"
    "clips/a.mp4,train,a café,a roof\nb.mp4,val,a boat\n",
    "no value": table([*CELLS[0], "start", "end"], *([*row, "NA", "#N/A"] for row in CELLS[1:])),
}


@pytest.mark.parametrize("variant", TABLES)
def test_ordinary_variants_of_a_table_equal_the_clean_file(saved, variant, caplog):
    assert read_metadata(saved(TABLES[variant])) == ROWS
    has_more = variant in ("other columns", "commas in a heading")
    assert ["are not used" in message for message in caplog.messages] == [True] * has_more


@pytest.mark.parametrize("show", [json.dumps, repr, lambda texts: str(np.array(texts))])
def test_a_cell_may_hold_a_list_as_json_python_or_numpy_prints_it(saved, show):
    texts = ["a man's café, by a long quay", 'a "stop" sign', "[music] a \\ and a roof " + "x" * 60]
    path = saved(table(["file_name", "captions"], ["a.mp4", show(texts)], ["b.mp4", "[music]"]))
    assert [list(row.events[0].captions) for row in read_metadata(path).values()] == [
        texts,
        ["[music]"],
    ]


@pytest.mark.parametrize(
    ("start", "end", "span"),
    [
        ("1,5", "12,345", (1.5, 12.345)),
        ("0,250", "1.234,5", (0.25, 1234.5)),
        ("1.500", "1,234.5", (1.5, 1234.5)),
        ("00:00:01,500", "1:02:03", (1.5, 3723)),
        ("5 s", "1\u202f234", (5, 1234)),
        ("5", "", (5, math.inf)),
    ],
)
def test_times_are_read_as_spreadsheets_write_them(saved, start, end, span):
    path = saved(f"file_name;Start (s);End (s);text\na.mp4;{start};{end};lands")
    assert read_metadata(path)["a.mp4"].events == (Event(*span, ("lands",)),)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("c.mp4,0,4,a red, rusty boat", "'rusty boat' is in a column with no heading"),
        ('c.mp4,0,4,"a boat', "does not close"),
        ('c.mp4,0,4,"Big" boats', "does not close"),
        ('c.mp4,0,4,"\nd.mp4,0,4,"', "does not close"),
        ("c.mp4;0;4;a boat", "empty"),
        ("c.mp4,0,4,#NAME?", "empty"),
        (",0,4,a merged cell", "file_name"),
        ("c.mp4,0,4,['a' 'b' ... 'z']", "cannot read the list"),
        ('c.mp4,0,"1,500",a boat', "1500 s or 1.500 s"),
        ('c.mp4,"0,5",1.500,a boat', "1500 s or 1.500 s"),
        ("c.mp4,0,00:00:05:12,a boat", "not a time"),
        ("c.mp4,0,01-May,a boat", "not a time"),
    ],
)
def test_an_ambiguous_row_names_the_line_and_the_cause(saved, row, cause):
    with pytest.raises(InputError, match="line 5") as error:
        read_metadata(saved(f'Title\nfile_name,start,end,text\na.mp4,0,4,"two\nlines"\n{row}\n'))
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: expected the headings"),
        ("a.mp4,a boat\n", "line 1: expected the headings"),
        ("Flights\nid,caption\na.mp4,a boat\n", "line 2: .*file_name.*found 'id,caption'"),
        ("file_name,caption\n", "rows below"),
        ("a.mp4,a boat\nfile_name,caption\nz.mp4,a car\n", "line 1: .*above the header"),
        ("file_name,text,Text\na.mp4,a boat,a car\n", "'text' occurs twice"),
        ("PK\x03\x04", "workbook.*Save it as CSV"),
    ],
)
def test_a_table_without_a_sound_header_is_explained(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_metadata(saved(text, name="metadata.csv"))


@pytest.mark.parametrize("within", ["", "data/"])
def test_each_splits_folder_may_have_its_own_metadata(saved, tmp_path, caplog, within):
    saved("file_name,text\na.mp4,a boat", name=f"{within}train/Metadata.CSV")
    saved(lines({"file_name": "a.mp4", "text": "a car"}), name=f"{within}validation/metadata.jsonl")
    saved("", name=f"{within}test/a.mp4")
    assert splits(tmp_path) == {f"{within}train/a.mp4": "train", f"{within}validation/a.mp4": "val"}
    assert "test has no metadata file" in caplog.text


def test_folders_give_the_split_only_when_they_divide_all_the_files(saved):
    def found(*names):
        return splits(saved(table(["file_name", "text"], *([name, "x"] for name in names))))

    trains = [f"train/{n}.mp4" for n in range(50)]
    assert found(*trains, "Test/a.mp4") == dict.fromkeys(trains, "train") | {"Test/a.mp4": "test"}
    for others in ([], ["test/a.mp4", "bus/a.mp4"]):
        assert {found(*trains, *others)[name] for name in trains} == {"train", "val", "test"}
    named = saved("file_name,text,split\ntrain/a.mp4,x,val\ntest/a.mp4,x,")
    assert splits(named) == {"train/a.mp4": "val", "test/a.mp4": "test"}


def test_a_folder_with_no_metadata_file_or_two_is_explained(saved, tmp_path):
    saved("", name="metadata.xlsx")
    with pytest.raises(InputError, match=r"or metadata\.csv, only metadata\.xlsx"):
        read_metadata(tmp_path)
    with pytest.raises(InputError, match=r"metadata\.csv: No such file"):
        read_metadata(tmp_path / "metadata.csv")
    paths = saved(CLEAN, name="metadata.jsonl"), saved(TABLE, name="metadata.csv")
    with pytest.raises(InputError, match=r"metadata\.csv and metadata\.jsonl\. Keep one"):
        read_metadata(tmp_path)
    assert [read_metadata(path) for path in paths] == [ROWS, ROWS]


def test_the_cache_notices_changed_files_captions_and_splits_but_not_a_new_save(saved, tmp_path):
    def prepared(text, encoding="utf-8"):
        source = saved(text, encoding, "source/metadata.csv").parent
        train = prepare(DataSpec("folder", str(source)), tmp_path / "cache").splits["train"]
        frames = (sample_frames(train.media(i), 0, 0, 1, 40, "bilinear") for i in range(len(train)))
        captions = (example.events[0].captions for example in train.examples)
        return {number_of(frame[0]): texts for frame, texts in zip(frames, captions, strict=True)}

    (tmp_path / "source" / "clips").mkdir(parents=True)
    path = tmp_path / "source" / "clips" / "a.mp4"
    path.write_bytes(clip(1).ljust(4096, b"\0"))
    (tmp_path / "source" / "b.mp4").write_bytes(clip(2))
    assert prepared(TABLE) == prepared(TABLES["semicolons"], "utf-16") == {1: ("a café", "a roof")}
    assert len(list(tmp_path.glob("cache/**/index.json"))) == 1
    assert prepared(TABLE.replace("roof", "road")) == {1: ("a café", "a road")}
    assert prepared(TABLE.replace("val", "train"))[2] == ("a boat",)

    before = path.stat()
    path.write_bytes(clip(7).ljust(4096, b"\0"))  # Neither its size nor its date changes.
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert prepared(TABLE) == {7: ("a café", "a roof")}


letters = st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from("\"',;|#[]\\")
sentences = st.lists(st.text(letters, min_size=1), min_size=1).map(lambda w: " ".join(["a", *w]))
spans = st.lists(st.integers(0, 10**7).map(lambda n: n / 1000), min_size=2, max_size=2).map(sorted)
entries = st.tuples(st.sampled_from(["a.mp4", "b, c;.MOV", "飛行/1.mkv"]), spans, sentences)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(entries, min_size=1, max_size=5),
    st.permutations(["file_name", "start", "end", "caption"]),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_entries_come_back_alike_from_both_formats(
    tmp_path_factory, entries, columns, separator, quoting, encoding
):
    records = [
        {"file_name": n, "start": a, "end": b, "caption": text} for n, (a, b), text in entries
    ]
    cells = ([record[column] for column in columns] for record in records)
    path, found = tmp_path_factory.getbasetemp() / "entries.txt", []
    for text in (
        table(columns, *cells, delimiter=separator, quoting=quoting),
        "\n".join(json.dumps(record, ensure_ascii=False) for record in records),
    ):
        path.write_bytes(text.encode(encoding))
        found.append(read_metadata(path))
    assert found[0] == found[1]
    events = [(name, event) for name, video in found[0].items() for event in video.events]
    read = [(name, [e.start, e.end], text) for name, e in events for text in e.captions]
    assert sorted(read) == sorted(entries)


TIMED_TABLE = "file_name;split;start;end;text\na.mp4;test;1,5;0:02;['a', 'b']\n"
TIMED_ROWS = {"a.mp4": Annotation((Event(1.5, 2, ("a", "b")),), split="test")}


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.sampled_from([(CLEAN, ROWS), (TABLE, ROWS), (TIMED_TABLE, TIMED_ROWS)]),
    st.lists(st.tuples(st.integers(0, 150), st.sampled_from(b"\"',;:.\\[]{}\n\0\x81\xe90 "))),
)
def test_a_file_is_read_and_once_damaged_is_read_or_refused_by_name(tmp_path_factory, file, damage):
    text, expected = file
    content, path = bytearray(text.encode()), tmp_path_factory.getbasetemp() / "damaged.txt"
    path.write_bytes(content)
    assert read_metadata(path) == expected
    for place, byte in damage:
        content[place % len(content)] = byte
    path.write_bytes(content)
    try:
        assert read_metadata(path)
    except InputError as error:
        assert str(error).startswith(str(path))
