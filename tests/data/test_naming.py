"""A data set is named by what it holds, and never by its format or its folder."""

import json
from types import SimpleNamespace

import pytest

from capera_jax.data.naming import CUSTOM, data_set_name


def in_activitynets_format(*files):
    references = {str(number): [videos] for number, videos in enumerate(files)}
    return SimpleNamespace(name="activitynet", references=references, left_out={})


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("salads", "50 Salads"),
        ("salads_dev", "50 Salads"),
        ("uca", "UCA"),
        ("activitynet", "activitynet"),
    ],
)
def test_published_sets_of_one_format_are_told_apart(real_data, folder, name):
    paths = (real_data / folder / file for file in ("train.json", "val_1.json"))
    dataset = in_activitynets_format(*(json.loads(path.read_text()) for path in paths))
    assert data_set_name(dataset, "") == name


@pytest.mark.parametrize("ids", [["01-1", "01-2"], ["v_flight_0001"], ["Abuse001_x264", "mine"]])
def test_a_few_similar_ids_do_not_make_a_published_set(ids):
    assert data_set_name(in_activitynets_format(dict.fromkeys(ids)), "salads") == CUSTOM


@pytest.mark.parametrize(
    ("file", "name"), [("train_val_videodatainfo.json", "MSR-VTT"), ("metadata.csv", CUSTOM)]
)
def test_a_folder_is_named_by_its_published_caption_files(file, name, tmp_path):
    (tmp_path / file).write_text("{}")
    assert data_set_name(SimpleNamespace(name="folder"), str(tmp_path)) == name
