import json
import math

import pytest

from capera_jax.annotations import clip_formats, event_formats, metadata
from capera_jax.annotations.readers import read_annotations
from capera_jax.annotations.records import Annotation, Event
from capera_jax.errors import InputError
from capera_jax.storage.documents import read_json


@pytest.fixture
def saved(tmp_path):
    def save(content, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "file.json").write_bytes(text.encode(encoding))
        return tmp_path / "file.json"

    return save


@pytest.mark.parametrize("text", ["café", "£5", "é", "5 m² – 20 °C", "a “stop” sign", "½–¾"])
def test_windows_1252_is_read_however_short_with_a_warning(saved, caplog, text):
    assert read_json(saved(f'"{text}"', "cp1252")) == text
    assert "Windows-1252" in caplog.text


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), *(("\ufeff", f"utf-{kind}") for kind in ("8", "16-le", "16-be", "32-le"))],
)
@pytest.mark.parametrize("text", ["a boat", "café 船 🚤", "Ã©\0", "£5 €6", "não há ação"])
def test_unicode_is_read_however_short_without_a_warning(saved, caplog, text, encoding, mark):
    assert read_json(saved(f'{mark}{{"a": "{text}"}}', encoding)) == {"a": text}
    assert not caplog.text


def test_another_code_page_gives_a_warning_that_shows_how_it_was_read(saved, caplog):
    read_json(saved('"a лодка leaves"', "cp1251"))
    assert "file.json is not UTF-8" in caplog.text and "ëîäêà" in caplog.text


def test_utf_16_without_its_mark_is_refused_rather_than_misread(saved):
    for text in ('{"a.mp4": "a boat"}', "file_name,caption\na.mp4,a boat\n"):
        path = saved(text, "utf-16-le")
        with pytest.raises(InputError, match="file"):
            read_annotations(path.rename(path.with_suffix("")))


def test_unreadable_json_is_explained(saved, tmp_path):
    with pytest.raises(InputError, match="line 3: not valid JSON"):
        read_json(saved('{\n"a": 1,\n"b" 2}'))
    with pytest.raises(InputError, match="No such file"):
        read_json(tmp_path / "absent.json")


@pytest.mark.parametrize("form", [clip_formats.CAPERA, event_formats.ACTIVITYNET, metadata.FORMAT])
@pytest.mark.parametrize(
    "content",
    [[], 5, {"ERA_caption": [5]}, {"v": {"duration": 1, "timestamps": [[0, 1]], "sentences": []}}],
)
def test_a_file_of_another_format_is_refused_by_name(saved, form, content):
    with pytest.raises(InputError, match=r"file\.json"):
        read_annotations(saved(content), form)


CLIP = (Event(0, math.inf, ("a boat",)),)
TIMED = (Event(1, 4, ("a boat",)),)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("file_name,split,text\nv,dev,a boat", Annotation(CLIP, split="val")),
        ({"file_name": "v", "split": "test", "text": "a boat"}, Annotation(CLIP, split="test")),
        (
            {"ERA_caption": [{"video_id": "v", "annotation": {"English_caption": ["a boat"]}}]},
            Annotation(CLIP),
        ),
        ([{"image_id": "v", "file_name": "x", "caption": "a boat"}], Annotation(CLIP)),
        ({"info": {}, "annotations": [{"image_id": "v", "caption": "a boat"}]}, Annotation(CLIP)),
        ({"results": {"v": [{"timestamp": [1, 4], "sentence": "a boat"}]}}, Annotation(TIMED)),
        (
            {"v": {"duration": 9, "timestamps": [[1, 4]], "sentences": ["a boat"]}},
            Annotation(TIMED, duration=9),
        ),
        ({"v": "a boat"}, Annotation(CLIP)),
    ],
)
def test_each_format_is_recognised_and_gives_the_same_record(saved, content, expected):
    path = saved(content)
    assert read_annotations(path.rename(path.with_suffix(""))) == {"v": expected}


def test_activitynet_is_repaired_or_kept_as_written(saved):
    spans = [[6, 10.01], [5, 2], [1, 1], [3, 4], [11, 12]]
    sentences = [" Last.", "Second\nline.", "Première.", " ", "After the end."]
    path = saved({"v_a": {"duration": 10, "timestamps": spans, "sentences": sentences}})
    written = read_annotations(path)
    videos, repairs = event_formats.repair_events(written)
    events = Event(1, 1, ("Première.",)), Event(2, 5, ("Second line.",)), Event(6, 10, ("Last.",))
    assert videos == {"v_a": Annotation(events, duration=10)}
    outcomes = {what.rpartition(", ")[2]: count for what, count in repairs.items()}
    once = dict.fromkeys(["reversed", "kept as one instant", "cut to fit", "sorted"], 1)
    assert outcomes == once | {"tidied": 2, "dropped": 2}

    assert [[event.start, event.end] for event in written["v_a"].events] == spans
    assert [event.captions[0] for event in written["v_a"].events] == sentences


def test_real_capera_has_the_papers_statistics(real_data):
    videos = read_annotations(real_data / "capera" / "CapERA_DATASET_train.json")
    texts = [text.split() for video in videos.values() for text in video.events[0].captions]
    assert (len(videos), len({word for text in texts for word in text})) == (1473, 1283)
    assert sum(map(len, texts)) / len(texts) == pytest.approx(9.93, abs=0.01)


def test_real_activitynet_keeps_every_event(real_data):
    videos, _ = event_formats.repair_events(
        read_annotations(real_data / "activitynet" / "train.json")
    )
    assert (len(videos), sum(len(video.events) for video in videos.values())) == (10_009, 37_421)
    assert all(0 <= e.start <= e.end <= v.duration for v in videos.values() for e in v.events)
