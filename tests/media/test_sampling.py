"""Properties of the sampler, on videos whose frames are numbered, and of the DNC's packer."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capera_jax.annotations.records import Event
from capera_jax.data.layouts import Item, Videos
from capera_jax.media.sampling import Sampling, event_rows, split_range
from capera_jax.media.video import Video
from tests.support.footage import encode, number_of

FRAMES, RATE = 60, 10
seeded = settings(derandomize=True, deadline=None, max_examples=25)


def spans(limit, unique=False):
    return st.lists(st.integers(0, limit), min_size=2, max_size=2, unique=unique).map(sorted)


def on_screen(time):
    return min(math.floor(time * RATE), FRAMES - 1)


@pytest.fixture(scope="module", params=[("mp4", "libx264"), ("webm", "libvpx-vp9")])
def video(request):
    with Video(encode(FRAMES, *request.param, rate=RATE)) as video:
        yield video


@seeded
@given(spans(FRAMES + 10), st.integers(1, 16))
def test_a_clip_shows_the_middles_of_equal_parts_whatever_was_read_before(video, span, count):
    start, end = (Fraction(n, RATE) for n in span)
    middles = [start + (end - start) * (2 * part + 1) / (2 * count) for part in range(count)]
    frames = Sampling(count, 40, "bilinear").clip(video, float(start), float(end))
    assert list(map(number_of, frames)) == list(map(on_screen, middles))


@seeded
@given(st.integers(1, 6), st.sampled_from([4, 10, 30]), st.integers(4, 16), st.integers(1, 20))
def test_windows_cover_a_video_alike_in_pieces_of_any_size(video, count, fps, stride, size):
    sampling = Sampling(count, 20, "bilinear", fps, stride)
    rows = range(sampling.rows(video.duration))
    assert rows[-1] * stride < video.duration * fps <= len(rows) * stride
    windows = [
        window for piece in split_range(rows, size) for window in sampling.windows(video, piece)
    ]
    for row, window in zip(rows, windows, strict=True):
        times = (Fraction(2 * (row * stride + n) + 1, 2 * fps) for n in range(count))
        assert list(map(number_of, window)) == list(map(on_screen, times))


@settings(seeded, max_examples=100)
@given(spans(100), st.floats(0.1, 1e4), st.integers(1, 300))
def test_an_event_gets_the_rows_that_it_overlaps_and_an_instant_gets_one(percent, duration, rows):
    start, end = percent
    found = event_rows(start / 100 * duration, end / 100 * duration, duration, rows)
    if start == end:
        assert list(found) == [min(start * rows // 100, rows - 1)]
    else:
        overlaps = (start * rows < (n + 1) * 100 and n * 100 < end * rows for n in range(rows))
        assert list(found) == [n for n, overlap in enumerate(overlaps) if overlap]


@seeded
@given(
    st.lists(st.lists(spans(9, unique=True), min_size=1, max_size=4), min_size=1, max_size=8),
    st.integers(1, 4),
    st.integers(0, 2),
)
def test_packed_lanes_hold_each_events_rows_after_those_of_its_own_video(videos, count, spare):
    items = [
        Item(i, (Event(0, 0, ()),) * len(video), tuple(range(*span) for span in video))
        for i, video in enumerate(videos)
    ]
    layout = Videos(items, lambda item: 10 * item.index + np.arange(9)[:, None], 1, per_lane=2)
    time, slots = (size + spare for size in layout.need(items, count))
    lanes, contexts = layout.fill(items, (count, time, slots))

    def since(starts, context):
        lane, slot = divmod(context, slots)
        end = lanes.ends[lane, slot] + 1
        return lanes.features[lane, np.flatnonzero(starts[lane, :end])[-1] : end, 0].tolist()

    remaining = iter(contexts)
    for item in items:
        seen = []
        for span, context in zip(item.spans, remaining, strict=False):
            seen += (own := [10 * item.index + row for row in span])
            assert since(lanes.event_start, context) == own
            assert since(lanes.video_start, context) == seen
    assert sorted(lanes.ids[lanes.valid]) == list(range(sum(item.steps for item in items)))
