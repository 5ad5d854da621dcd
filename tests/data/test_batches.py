from collections import Counter

import flax.linen as nn
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import capera_jax
from capera_jax.annotations.event_formats import repair_events
from capera_jax.annotations.readers import read_annotations
from capera_jax.annotations.records import Event, Example
from capera_jax.data.batches import Batching, evaluation_batches, item_batches, training_batches
from capera_jax.data.layouts import Clips, Videos, clip_items, video_items
from capera_jax.data.packing import Shapes, deal_captions, pack_captions
from capera_jax.media.sampling import event_rows
from capera_jax.models.caption_model import Batch, CaptionModel
from capera_jax.models.dnc.model import DncEncoder
from capera_jax.parallel.sharding import HostShard
from capera_jax.training.step import cross_entropy
from tests.support.tiny_models import DECODERS, scramble

seeded = settings(derandomize=True, deadline=None, max_examples=60)
caption_lists = st.lists(
    st.lists(st.integers(0, 99), min_size=2, max_size=9), min_size=1, max_size=4
)


@seeded
@given(st.lists(caption_lists, min_size=1, max_size=12), st.integers(1, 5), st.integers(0, 3))
def test_packing_keeps_every_caption_with_its_context(events, rows, spare):
    _, (slots, length) = deal_captions(events, rows)
    packed = pack_captions(
        events, range(50, 50 + len(events)), (rows, slots + spare, length + spare)
    )
    found = []
    for row, column in zip(*np.nonzero(packed.slots >= 0), strict=True):
        if packed.positions[row, column] == 0:
            found.append(
                (packed.contexts[row, packed.slots[row, column]], [packed.tokens[row, column]])
            )
        assert packed.tokens[row, column] == found[-1][1][-1]
        found[-1][1].append(packed.targets[row, column])
    assert sorted(found) == sorted((50 + i, c) for i, event in enumerate(events) for c in event)
    ids = packed.ids[packed.slots >= 0]
    assert sorted(ids) == list(range(len(ids)))


@seeded
@given(
    st.lists(st.tuples(st.integers(1, 99), st.integers(1, 9)), min_size=1),
    st.integers(1, 4),
    st.integers(1, 999),
)
def test_shapes_are_few_and_hold_any_batch(sample, count, huge):
    shapes = Shapes(np.array(sample), count)
    assert len({tuple(shapes.fit(need)) for need in sample}) <= count
    for need in [*sample, (huge, 1)]:
        assert (np.array(shapes.fit(need)) >= need).all()


@pytest.mark.parametrize(
    ("span", "rows"),
    [
        ((0, 10), (0, 40)),
        ((2.5, 5), (10, 20)),
        ((2.6, 4.9), (10, 20)),
        ((3, 3), (12, 13)),
        ((10, 10), (39, 40)),
    ],
)
def test_an_event_gets_the_rows_it_touches(span, rows):
    assert event_rows(*span, duration=10, rows=40) == range(*rows)


def whole(shards):
    return HostShard(shards, tuple(range(shards)))


def numbered_clips(count, captions=2):
    """Clip i has the features [i], and captions that spell (i, j)."""
    texts = [tuple(f"{i} {j}" for j in range(captions)) for i in range(count)]
    examples = [Example(str(i), "", 1, (Event(0, 1, text),)) for i, text in enumerate(texts)]
    tokens = {text: [0, *map(int, text.split()), 0] for clip in texts for text in clip}
    return Clips(clip_items(examples, [1] * count), lambda item: np.array([item.index])), tokens


def pairs(batch):
    """(features, first word, second word) of each caption in a batch."""
    found = []
    for inputs, *arrays in zip(batch.inputs, *batch.captions, strict=True):
        c = type(batch.captions)(*arrays)
        for row, at in zip(*np.nonzero(c.positions == 1), strict=True):
            clip = inputs[c.contexts[row, c.slots[row, at]], 0]
            found.append((clip, c.tokens[row, at], c.targets[row, at]))
    return sorted(found)


def test_each_epoch_shows_every_clip_once_with_its_own_captions():
    batches = training_batches(*numbered_clips(12), Batching(seed=0, size=4, row_length=12))
    epochs = [
        [pair for step in steps for pair in pairs(batches[step])]
        for steps in ([0, 1, 2], [3, 4, 5])
    ]
    assert sorted(epochs[0]) == sorted(epochs[1]) == [(i, i, j) for i in range(12) for j in (0, 1)]
    assert epochs[0] != epochs[1]


def test_an_epoch_of_a_count_that_grains_shuffle_gets_wrong_has_every_item():
    count = 2**16 + 1
    epoch = item_batches(range(count), Batching(seed=0, size=count, row_length=0))[0]
    assert sorted(epoch) == list(range(count))


def test_a_run_of_one_item_a_step_can_begin_at_any_step():
    batches = training_batches(*numbered_clips(3), Batching(seed=0, size=1, row_length=12))
    third_epoch = [pairs(batch)[0][0] for batch in batches[6:9]]
    assert sorted(third_epoch) == [0, 1, 2]
    assert third_epoch == [pairs(batches[step])[0][0] for step in (6, 7, 8)]


def test_a_batch_depends_on_seed_and_step_but_not_on_devices_or_parts():
    def batch(seed, step, **layout):
        batching = Batching(seed, size=10, row_length=30, captions=3, **layout)
        return pairs(training_batches(*numbered_clips(40, captions=7), batching)[step])

    plain = batch(0, 5)
    assert set(Counter(clip for clip, _, _ in plain).values()) == {3}
    assert plain == batch(0, 5, share=whole(8)) == batch(0, 5, share=whole(4), microbatches=3)
    assert plain != batch(1, 5)
    assert plain != batch(0, 6)


@pytest.mark.parametrize(("count", "size", "shards"), [(1, 4, 8), (10, 4, 1), (13, 5, 4)])
def test_evaluation_sees_each_clip_once_in_order(count, size, shards):
    batches = list(evaluation_batches(numbered_clips(count)[0], size, whole(shards)))
    assert [i for inputs, places in batches for i in inputs[places, 0]] == list(range(count))
    assert all(len(inputs) % shards == 0 for inputs, _ in batches)


@pytest.mark.parametrize("decoder", DECODERS)
def test_packed_video_has_the_loss_it_has_alone(decoder):
    rng = np.random.default_rng(0)
    spans = [[(0, 3), (2, 7)], [(1, 2)], [(0, 1), (1, 4), (6, 9)]]
    examples = [Example("", "", 9, tuple(Event(*s, (str(s),)) for s in video)) for video in spans]
    tokens = {str(s): [0, *rng.integers(2, 6, s[1] % 4 + 1), 1] for video in spans for s in video}
    features = rng.standard_normal((3, 9, 5), np.float32)
    items = video_items(examples, [9] * 3)
    encoder = DncEncoder(controller=8, slots=6, slot_width=4, read_heads=2, width=16, dropout=0)
    model = CaptionModel(encoder, DECODERS[decoder].copy(dropout=0))

    def batch(items):
        layout = Videos(items, lambda item: features[item.index], 5, per_lane=2)
        events = [[tokens[e.captions[0]]] for item in items for e in item.events]
        inputs, contexts = layout.fill(items, (2, 16, 4))
        return inputs, pack_captions(events, contexts, (2, 3, 16))

    variables = scramble(nn.unbox(jax.jit(model.init)(jax.random.key(0), *batch(items))), 0.3)
    loss = jax.jit(lambda *batch: cross_entropy(model, variables, Batch(*batch), None)[0])
    alone = [float(loss(*batch([item]))) for item in items]
    assert float(loss(*batch(items))) == pytest.approx(sum(alone), rel=1e-5)


def test_packed_activitynet_spends_little_on_padding(real_data):
    videos, _ = repair_events(read_annotations(real_data / "activitynet" / "train.json"))
    examples = [Example(id, "", video.duration, video.events) for id, video in videos.items()]
    items = video_items(examples, [max(int(e.duration * 30 / 8), 1) for e in examples])
    tokens = {
        e.captions[0]: [0] * len(e.captions[0].split() * 2) for item in items for e in item.events
    }
    config = capera_jax.get_config("dnc_packed")
    layout = Videos(items, lambda item: np.zeros((9999, 1)), 1, config.memory.videos_per_lane)
    batches = training_batches(layout, tokens, Batching(0, config.train.batch_size, 32))
    valid = [batches[step].inputs.valid for step in range(len(items) // config.train.batch_size)]
    padding = 1 - sum(map(np.sum, valid)) / sum(map(np.size, valid))
    print(f"Padding: {padding:.1%}")
    assert padding < 0.15
