"""Files of retrieval queries, as they are published and as spreadsheets save them."""

import pytest

from capera_jax.annotations.queries import by_video_id, read_queries
from capera_jax.errors import InputError

QUERIES = {"a.mp4": ["a boat, red", "a café"], "b.mp4": ['a "car"']}
FORMS = {
    "tabs": 'a.mp4\ta boat, red\nb.mp4\ta "car"\na.mp4\ta café\n',
    "windows": '\ufeffa.mp4\ta boat, red\t\r\n\r\nb.mp4\t"a ""car"""\t\r\n a.mp4 \t a  café\t',
    "commas": '# ours\na.mp4,"a boat, red"\nb.mp4,a "car"\na.mp4,a café',
    "semicolons": 'a.mp4;a boat, red\nb.mp4;a "car"\na.mp4;a café',
    "a header": 'Our queries\nQuery;File name\na boat, red;a.mp4\na "car";b.mp4\na café;a.mp4',
    "more columns": 'id,video_id,sentence\n0,a.mp4,"a boat, red"\n1,b.mp4,a "car"\n2,a.mp4,a café',
    "numbered": 'video\tcaption_1\tcaption_2\na.mp4\ta boat, red\ta café\nb.mp4\ta "car"\t',
    "a mapping": '{"a.mp4": ["a boat, red", "a café"], "b.mp4": "a \\"car\\""}',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_queries(form, tmp_path):
    (path := tmp_path / "queries").write_bytes(FORMS[form].encode())
    assert read_queries(path) == QUERIES


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "holds no queries"),
        ("video,query\n", "holds no queries"),
        ("a.mp4\ta boat\nb.mp4\t\n", "line 2: expected a video's name"),
        ("a boat\na car\n", "line 1: expected a video's name"),
        ("a.mp4,a boat\nb.mp4,a car, red\n", "line 2: 'red' is in a column with no heading"),
    ],
)
def test_a_line_that_could_be_misread_is_named(text, said, tmp_path):
    (path := tmp_path / "queries.tsv").write_text(text)
    with pytest.raises(InputError, match=said):
        read_queries(path)


def test_a_name_may_lack_its_folder_or_its_suffix():
    ids = ["test/a.mp4", "test/b.mp4", "v_c", "x/d.mp4", "y/d.mp4"]
    queries = {"a": ["1"], "test\\b.mp4": ["2"], "b.mp4": ["3"], "v/v_c.mkv": ["4"], "y/d": ["5"]}
    assert by_video_id(queries, ids, "the test split") == {
        "test/a.mp4": ["1"],
        "test/b.mp4": ["2", "3"],
        "v_c": ["4"],
        "y/d.mp4": ["5"],
    }


@pytest.mark.parametrize(
    ("name", "said"),
    [("d.mp4", "may mean x/d.mp4, y/d.mp4"), ("train/d.mp4", "not in the test split: train/d.mp4")],
)
def test_a_name_is_never_guessed(name, said):
    with pytest.raises(InputError, match=said):
        by_video_id({name: ["a boat"]}, ["x/d.mp4", "y/d.mp4"], "the test split")
