"""Each format of JSON file is read rightly, and any change to it gives a result or our error."""

import contextlib
import copy
import json
from collections import Counter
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
    """Returns the content with one of its parts, at any depth, replaced by any value."""
    if not (isinstance(content, dict | list) and content and draw(st.integers(0, 5))):
        return draw(values)
    content = copy.copy(content)
    key = draw(st.sampled_from([*(content if isinstance(content, dict) else range(len(content)))]))
    content[key] = draw(altered(content[key]))
    return content


def score_files(folder, contents, protocol):
    paths = [folder / name for name in ("predictions.json", "references.json")]
    for path, content in zip(paths, contents, strict=True):
        path.write_text(json.dumps(content))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(meteor, "find_jar", lambda: None)
        return capera_jax.score(*paths, protocol=protocol)


@pytest.mark.parametrize("pair", PAIRS)
@settings(max_examples=8, deadline=None, derandomize=True)
@given(extra_words=st.lists(st.sampled_from(["sails", "past", "café", "7"]), max_size=5))
def test_valid_files_are_never_refused_and_get_the_right_score(tmp_path_factory, pair, extra_words):
    predictions, references = pair
    caption = " ".join(["a boat", *extra_words])
    predictions = json.loads(json.dumps(predictions).replace("a boat", caption))
    precision = 2 / (2 + len(extra_words))  # The recall is 1, and ROUGE-L's beta squared is 1.44.
    for protocol in ("corpus", "activitynet") if "results" in predictions else ("corpus",):
        scores = score_files(tmp_path_factory.getbasetemp(), (predictions, references), protocol)
        assert scores["count"] == 1
        assert scores["rouge_l"] == pytest.approx(100 * 2.44 * precision / (1 + 1.44 * precision))


def test_altered_files_are_scored_or_refused_and_both_are_common(tmp_path):
    outcomes = Counter()

    @settings(max_examples=1200, deadline=None, derandomize=True)
    @given(st.sampled_from(PAIRS), st.integers(0, 1), st.booleans(), st.data())
    def check(pair, side, official, data):
        contents = list(pair)
        contents[side] = data.draw(altered(pair[side]))
        try:
            scores = score_files(tmp_path, contents, "activitynet" if official else "corpus")
        except capera_jax.InputError:
            outcomes["refused"] += 1
        else:
            outcomes["scored"] += 1
            assert 0 <= scores["rouge_l"] <= 100

    check()
    assert min(outcomes["scored"], outcomes["refused"]) >= 10, outcomes


SEGMENTS = [(TIMED["a"], [(0, 4)]), ([[0, 4], {"start": 4, "end": 9}], [(0, 4), (4, 9)])]


def read_spans(content):
    return list(SegmentsFile({"a": content}).of(Path("a.mp4")).spans)


@pytest.mark.parametrize(("content", "expected"), SEGMENTS)
@settings(max_examples=150, deadline=None, derandomize=True)
@given(data=st.data())
def test_segments_are_read_and_altered_ones_are_in_order_or_refused(content, expected, data):
    assert read_spans(content) == expected
    with contextlib.suppress(capera_jax.InputError):
        spans = read_spans(data.draw(altered(content)))
        assert spans == sorted(spans) and all(0 <= start <= end for start, end in spans)
