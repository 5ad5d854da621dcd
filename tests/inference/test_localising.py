"""From a localiser's rates to events, and from videos to its cells."""

import numpy as np
import pytest

from capera_jax.annotations.records import Event, Example
from capera_jax.data.batches import Batching, item_batches
from capera_jax.data.layouts import WHOLE, Item
from capera_jax.data.timelines import WholeVideos
from capera_jax.evaluation.proposals import fit_windows
from capera_jax.inference.localising import EventLocaliser
from capera_jax.models.localiser.choosing import choose
from capera_jax.models.localiser.timelines import VideoSection, make_timelines
from capera_jax.parallel.sharding import HostShard


def rates(by_span):
    table = np.zeros((41, 41))
    for span, rate in by_span.items():
        table[span] = rate
    return table


def test_overlapping_and_nested_events_are_all_chosen():
    spans = [(0, 15), (0, 40), (10, 30), (12, 14)]
    assert choose(rates(dict.fromkeys(spans, 1)), 1) == spans


def test_doubt_about_a_boundary_gives_one_event_in_its_middle():
    doubtful = {(0, end): 0.2 for end in (16, 18, 19, 20, 22)} | {(30, 40): 1}
    assert choose(rates(doubtful), 1) == choose(rates(doubtful), 3) == [(0, 19), (30, 40)]


def test_the_number_of_events_is_the_expected_one_times_the_density():
    table = rates({(0, 5): 0.9, (10, 15): 0.2, (20, 25): 0.6, (30, 35): 0.3})
    assert choose(table, 1) == [(0, 5), (20, 25)]
    assert choose(table, 1.5) == [(0, 5), (20, 25), (30, 35)]
    assert choose(table * 1e-30, 1) == [(0, 5)]


def test_long_videos_are_averaged_into_cells_and_short_ones_padded():
    rows = np.arange(8, dtype=np.float16)[:, None]
    timelines = make_timelines(
        [VideoSection(rows, 10, 26), VideoSection(rows[5:], 0, 3)], (3, 4, 1)
    )
    assert timelines.features[..., 0].tolist() == [[0.5, 2.5, 4.5, 6.5], [5, 6, 7, 0], [0] * 4]
    assert (timelines.cells.tolist(), timelines.seconds[:2].tolist()) == ([4, 3, 0], [4, 1])


@pytest.mark.parametrize(("duration", "stretches"), [(0, 1), (140, 1), (160, 2), (1e6, 10)])
def test_a_video_far_longer_than_any_in_training_is_divided(duration, stretches):
    divided = EventLocaliser.divide({"constants": {"localiser": {"longest": 100}}}, 10, duration)
    assert len(divided) == stretches
    assert [row for rows, _ in divided for row in rows] == list(range(10))
    assert divided[-1][1][1] == duration


ROWS = np.random.default_rng(0).normal(9, 2, (5, 400, 4))


def batches(events, size=5, parts=1, share=WHOLE, rows=10, noise=1.0):
    examples = [Example(str(i), "", 20, events) for i in range(5)]
    items = [Item(i, events) for i in range(5)]
    whole = WholeVideos(examples, items, lambda item: ROWS[item.index, :rows], 400, 4, 3, noise)
    return whole.batches(item_batches(items, Batching(0, size, 0)), 0, parts, share)


def test_a_boundary_between_cells_is_right_on_average():
    steps = batches((Event(2.5, 13, ()),), size=2000)
    assert steps[0].events[0, :, 0].mean(axis=0) == pytest.approx([1.25, 6.5], abs=0.04)


def test_an_instant_and_an_event_past_the_end_keep_a_cell():
    timelines = batches((Event(4, 4, ()), Event(20, 25, ())))[0]
    assert timelines.events[0, 0].tolist() == [[2, 3], [9, 10], [0, 0]]


def test_parts_and_hosts_hold_each_video_once_and_alike():
    def videos(timelines):
        used = timelines.cells > 0
        arrays = (timelines.ids, timelines.features, timelines.events)
        return list(zip(*(array[used].tolist() for array in arrays), strict=True))

    events = (Event(1, 7, ()), Event(3, 19, ()))
    shares = [batches(events, parts=2, share=HostShard(2, (host,)))[3] for host in (0, 1)]
    assert sorted(videos(shares[0]) + videos(shares[1])) == videos(batches(events)[3])


def test_noise_is_up_to_its_share_of_the_features_own_spread():
    steps = [batches((Event(0, 1, ()),), size=200, rows=400, noise=x)[0] for x in (0, 0.5)]
    added = (steps[1].features - steps[0].features)[0]
    assert np.abs(added.mean(axis=1)).max() < 1e-3
    assert np.quantile(added.std(axis=(1, 2)), [0.1, 0.9]) == pytest.approx([0.1, 0.9], abs=0.08)


def test_blind_windows_follow_a_straight_line_in_the_duration():
    def video(duration, events):
        return Example("", "", duration, (Event(0, 1, ()),) * events)

    windows = fit_windows([video(10, 3), video(20, 4), video(40, 6)])
    assert [len(windows(duration)) for duration in (0, 30, 100)] == [2, 5, 6]
    assert fit_windows([video(10, 1), video(10, 3)])(50) == [(0, 25), (25, 50)]
