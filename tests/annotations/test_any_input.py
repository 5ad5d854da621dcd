"""Whatever a JSON file holds, each reader gives a result or an error of ours."""

import contextlib
import copy
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import capera_jax
from capera_jax.inference.segments import SegmentsFile
from capera_jax.metrics import meteor

TIMED = {"a": {"duration": 9, "timestamps": [[0, 4]], "sentences": ["a boat"]}}
SUBMISSION = {"results": {"a": [{"timestamp": [0, 4], "sentence": "a boat"}]}, "left_out": []}
COCO = [{"image_id": "a", "caption": "a boat"}]
CAPERA = {"ERA_caption": [{"video_id": "a", "annotation": {"English_caption": ["a boat"]}}]}
ROW = {"file_name": "a", "captions": ["a boat"]}
MSRVTT = {"video_id": "a", "caption": "a boat"}
STEP = {"segment": [0, 4], "sentence": "a boat"}
PAIRS = [
    (SUBMISSION, TIMED),
    (COCO, CAPERA),
    ({"a": "a boat"}, {"annotations": COCO}),
    (COCO, {"a": ["a boat"]}),
    (COCO, {"a": COCO}),
    (COCO, {"images": [{"id": "a", "file_name": "a.jpg"}], "annotations": COCO}),
    (COCO, {"videos": [{"video_id": "a", "split": "test"}], "sentences": [MSRVTT]}),
    (COCO, [{"videoID": "a", "enCap": ["a boat"]}]),
    (COCO, {"images": [{"filename": "a", "split": "test", "sentences": [{"raw": "a boat"}]}]}),
    (SUBMISSION, {"database": {"a": {"duration": 9, "subset": "test", "annotations": [STEP]}}}),
    (SUBMISSION, [ROW | {"timestamp": [0, 4], "subset": "test"}]),
    (SUBMISSION, [ROW | {"start": 0, "duration": "0:04", "split": "test"}]),
]
scalars = st.none() | st.booleans() | st.floats() | st.integers() | st.just(10**400)
texts = st.text(st.characters(exclude_categories=()), max_size=8) | st.text("0.:,-[] ", max_size=8)
values = st.recursive(
    scalars | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=5,
)


@st.composite
def altered(draw, content):
    """With one of its parts, at any depth, replaced by any value."""
    if not (isinstance(content, dict | list) and content and draw(st.integers(0, 5))):
        return draw(values)
    content = copy.copy(content)
    key = draw(st.sampled_from([*(content if isinstance(content, dict) else range(len(content)))]))
    content[key] = draw(altered(content[key]))
    return content


@settings(max_examples=1500, deadline=None, derandomize=True)
@given(st.sampled_from(PAIRS), st.integers(0, 1), st.booleans(), st.data())
def test_any_file_is_scored_or_refused(tmp_path_factory, pair, side, official, data):
    paths = [tmp_path_factory.getbasetemp() / name for name in ("ours.json", "theirs.json")]
    for place, (path, content) in enumerate(zip(paths, pair, strict=True)):
        path.write_text(json.dumps(data.draw(altered(content)) if place == side else content))
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(capera_jax.InputError):
        patch.setattr(meteor, "find_jar", lambda: None)
        scores = capera_jax.score(*paths, protocol="activitynet" if official else "corpus")
        assert 0 <= scores["rouge_l"] <= 100


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from([TIMED["a"], [[0, 4], {"start": 4, "end": 9}]]).flatmap(altered))
def test_any_segments_are_spans_in_order_or_refused(content):
    with contextlib.suppress(capera_jax.InputError):
        spans = SegmentsFile({"a": content}).of(Path("a.mp4")).spans
        assert spans == sorted(spans) and all(0 <= start <= end for start, end in spans)
