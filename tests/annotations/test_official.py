import json

import pytest

from capera_jax.annotations.documents import read_json
from capera_jax.annotations.metadata import read_metadata
from capera_jax.annotations.official import Timeline, read_activitynet, read_capera
from capera_jax.annotations.records import Event
from capera_jax.errors import InputError


@pytest.fixture
def saved(tmp_path):
    def save(content, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "file.json").write_bytes(text.encode(encoding))
        return tmp_path / "file.json"

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_json_is_read_in_any_encoding(saved, encoding):
    assert read_json(saved('{"a": "café"}', encoding)) == {"a": "café"}


def test_unreadable_json_is_explained(saved, tmp_path):
    with pytest.raises(InputError, match="line 3: not valid JSON"):
        read_json(saved('{\n"a": 1,\n"b" 2}'))
    with pytest.raises(InputError, match="line 2: this is not UTF-8"):
        read_json(saved('[\n"лодка"]', "cp1251"))
    with pytest.raises(InputError, match="No such file"):
        read_json(tmp_path / "absent.json")


@pytest.mark.parametrize("read", [read_capera, read_activitynet, read_metadata])
@pytest.mark.parametrize(
    "content",
    [[], 5, {"ERA_caption": [5]}, {"v": {"duration": 1, "timestamps": [[0, 1]], "sentences": []}}],
)
def test_a_file_of_another_form_is_refused_by_name(saved, read, content):
    with pytest.raises(InputError, match=r"file\.json"):
        read(saved(content))


def test_activitynet_is_repaired_or_kept_as_written(saved):
    spans = [[6, 10.01], [5, 2], [1, 1], [3, 4], [11, 12]]
    sentences = [" Last.", "Second\nline.", "Première.", " ", "After the end."]
    path = saved({"v_a": {"duration": 10, "timestamps": spans, "sentences": sentences}})
    videos, repairs = read_activitynet(path)
    events = Event(1, 1, ("Première.",)), Event(2, 5, ("Second line.",)), Event(6, 10, ("Last.",))
    assert videos == {"v_a": Timeline(10, events)}
    outcomes = {what.rpartition(", ")[2]: count for what, count in repairs.items()}
    once = dict.fromkeys(["reversed", "kept as one instant", "cut to fit", "sorted"], 1)
    assert outcomes == once | {"tidied": 2, "dropped": 2}

    videos, repairs = read_activitynet(path, repair=False)
    assert [[event.start, event.end] for event in videos["v_a"].events] == spans
    assert [event.captions[0] for event in videos["v_a"].events] == sentences and not repairs


def test_real_capera_has_the_papers_statistics(real_data):
    videos = read_capera(real_data / "capera" / "CapERA_DATASET_train.json")
    texts = [text.split() for captions in videos.values() for text in captions]
    assert (len(videos), len({word for text in texts for word in text})) == (1473, 1283)
    assert sum(map(len, texts)) / len(texts) == pytest.approx(9.93, abs=0.01)


def test_real_activitynet_keeps_every_event(real_data):
    videos, _ = read_activitynet(real_data / "activitynet" / "train.json")
    assert (len(videos), sum(len(video.events) for video in videos.values())) == (10_009, 37_421)
    assert all(0 <= e.start <= e.end <= v.duration for v in videos.values() for e in v.events)
