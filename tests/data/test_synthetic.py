import itertools
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources import synthetic
from capera_jax.data.sources.formats import DataSpec
from capera_jax.data.sources.rendering import COLOURS, DIRECTIONS, GROUNDS, Shot, draw
from tests.support.footage import sample_frames

COMPASS = {"north": (0, -1), "south": (0, 1), "east": (1, 0), "west": (-1, 0)}


def named_in(frame):
    """The vehicle's colour, and the ground's by the mean of a whole wave along the top."""
    colour = min(
        COLOURS, key=lambda name: np.quantile(np.abs(frame - np.array(COLOURS[name])).max(-1), 0.03)
    )
    tint = frame[0].mean(0) - frame[0].mean()
    return colour, min(
        GROUNDS, key=lambda name: np.abs(tint - GROUNDS[name] + np.mean(GROUNDS[name])).max()
    )


def test_clips_show_what_their_captions_say(tmp_path):
    dataset = prepare(DataSpec("synthetic", examples=32), tmp_path)
    assert [len(split) for split in dataset.splits.values()] == [32, 4, 4]
    assert len({e.digest for split in dataset.splits.values() for e in split.examples}) == 40
    split = dataset.splits["train"]
    for i, example in enumerate(split.examples):
        frames = sample_frames(split.media(i), 0, example.duration, 4, 64, "bilinear")
        colour, ground = named_in(frames[0])
        # A quarter of a second later, the ground has slid 8 pixels against the direction.
        mismatch = {
            name: np.median(
                np.abs(np.roll(frames[0], (-8 * x, -8 * y), (1, 0)).astype(int) - frames[1])
            )
            for name, (x, y) in COMPASS.items()
        }
        for caption in example.events[0].captions:
            words = caption.split()
            assert [word for word in words if word in COMPASS] == [min(mismatch, key=mismatch.get)]
            assert colour in words and ground in words


@pytest.mark.parametrize("kind", ["car", "drone"])
def test_middle_frame_is_the_same_whichever_way_the_vehicle_goes(kind):
    clips = [draw(Shot("red", kind, "sand", way, 20, 50, 12, 1, 0)) for way in DIRECTIONS]
    assert len({clip[4].tobytes() for clip in clips}) == 1
    assert len({clip[5].tobytes() for clip in clips}) == 4


@pytest.mark.parametrize("frame", [0, -1])
def test_no_single_frame_tells_the_direction(frame):
    counts = defaultdict(Counter)
    for seed in range(1600):
        [shot], _ = synthetic._clip(random.Random(seed))
        grey = draw(shot)[frame].sum(-1)
        counts[grey[0, :32].argmax() // 16, grey[:32, 0].argmax() // 16][shot.direction] += 1
    assert sum(max(ways.values()) for ways in counts.values()) / 1600 < 0.3


def test_stories_say_same_exactly_when_the_vehicle_is_the_previous_one(tmp_path):
    split = prepare(DataSpec("synthetic", scene="stories", examples=12), tmp_path).splits["train"]
    for i, example in enumerate(split.examples):
        assert 3 <= len(example.events) <= 5 and example.events[-1].end == example.duration
        previous = None
        for event in example.events:
            frames = sample_frames(split.media(i), event.start, event.end, 2, 64, "bilinear")
            [(colour, ground)] = {named_in(frame) for frame in frames}
            which = "a" if previous is None else "the same" if colour == previous else "another"
            previous = colour
            assert event.captions == (f"{which} {colour} car drives over the {ground}",)


def test_one_event_alone_does_not_tell_same_from_another():
    same = defaultdict(list)
    for entry in synthetic.list_synthetic("stories", 2000).splits["train"]:
        for event in itertools.islice(entry.events, 1, None):
            words = event.captions[0].split()
            same[words[-6], words[-1]].append("same" in words)
    assert len(same) == 12 and all(abs(np.mean(v) - 0.5) < 0.08 for v in same.values())
