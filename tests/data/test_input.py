"""The way from a video to the devices: decoded once, read ahead, and watched."""

import collections
import shutil
import threading
from types import SimpleNamespace

import grain
import numpy as np
import pytest

from capera_jax.annotations.records import Event, Example
from capera_jax.data.feature_cache import Extraction, FeatureCache
from capera_jax.data.layouts import Clips, Item, clip_items
from capera_jax.data.prefetching import prefetch
from capera_jax.errors import MediaError
from capera_jax.media.sampling import Sampling
from capera_jax.parallel import threads
from capera_jax.training import logs
from tests.support.commands import CLIPS, cached, flags, logged, refused, succeed

FINE_TUNED = CLIPS | {"encoder.frozen": False, "data.augment": True, "data.workers": 0}


def command(folder, fields=FINE_TUNED):
    return ["--config=timesformer", *flags(fields | {"cache_dir": folder})]


@pytest.fixture
def decoded(monkeypatch):
    """How often each clip has been decoded for a model."""
    counts, clip = collections.Counter(), Sampling.clip

    def counted(sampling, video, *span):
        counts.update([video.name])
        return clip(sampling, video, *span)

    monkeypatch.setattr(Sampling, "clip", counted)
    return counts


def test_clips_are_decoded_once_and_a_set_too_large_streams_the_same_frames(
    tmp_path, decoded, monkeypatch
):
    succeed(*command(tmp_path), f"--workdir={tmp_path / 'cached'}", "--config.train.steps=6")
    succeed("evaluate", f"--model={tmp_path / 'cached'}")
    assert set(decoded.values()) == {1}
    assert len(cached(tmp_path, "frames")) == len(decoded) > 12

    shutil.rmtree(tmp_path / "frames")
    nearly_twice = 2 * 12 * 2 * 32 * 32 * 3 - 1  # The frames of train.
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=nearly_twice))
    result = succeed(*command(tmp_path), f"--workdir={tmp_path / 'run'}", "--config.train.steps=6")
    assert "frames of train are decoded again" in result.err
    assert "Frames of val: 0 cached" in result.err
    assert decoded["train_00000.mp4"] >= 3
    assert logged(tmp_path / "run") == logged(tmp_path / "cached")


def test_the_frames_are_cached_under_what_changes_them(tmp_path):
    def decodes(*changes):
        return "12 to compute" in succeed("prepare", *command(tmp_path), *changes).err

    assert decodes()
    assert not decodes("--config.seed=5", "--config.encoder.sizes.layers=2")
    assert decodes("--config.data.frames=3")
    assert decodes("--config.encoder.sizes.image_size=16")


def test_a_clip_that_fails_to_decode_is_listed_or_skipped(tmp_path, monkeypatch):
    clip = Sampling.clip

    def failing(sampling, video, *span):
        if video.name == "train_00003.mp4":
            raise MediaError(f"{video.name}: damaged.")
        return clip(sampling, video, *span)

    monkeypatch.setattr(Sampling, "clip", failing)
    assert "train_00003.mp4: damaged" in refused("prepare", *command(tmp_path))
    skipping = succeed("prepare", *command(tmp_path), "--config.data.skip_bad=True")
    assert "11 cached, 1 to compute" in skipping.err
    assert "1 videos left out" in skipping.out


def test_as_many_clips_are_decoded_at_once_as_the_host_has_cores(tmp_path, monkeypatch, request):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(6), raising=False)
    threads.decoders.cache_clear()
    request.addfinalizer(threads.decoders.cache_clear)
    together = threading.Barrier(6, timeout=60)

    def read(*_):
        return np.array([together.wait()])

    extractions = [Extraction(1, [read])] * 6
    shards, _ = FeatureCache(tmp_path, iter, 8).fill(list("abcdef"), extractions, "test")
    assert sorted(shards[name].item() for name in "abcdef") == [*range(6)]
    items = [Item(i, ()) for i in range(6)]
    assert sorted(Clips(items, read, decodes=True).fill(items, (6,))[0].ravel()) == [*range(6)]


def test_the_next_batch_is_sent_while_this_one_is_in_use():
    sent = [threading.Event() for _ in range(3)]
    batches = prefetch(grain.MapDataset.range(3), 2, send=lambda n: sent[n].set() or n)
    assert next(batches) == 0
    assert sent[1].wait(60)
    assert list(batches) == [1, 2]


def test_workers_hand_over_batches_without_shared_memory():
    arrays = grain.MapDataset.source([2**20, 2**21]).map(np.ones)
    batches = list(prefetch(arrays, 1, workers=1, send=lambda x: x))
    assert [(type(batch), batch.sum()) for batch in batches] == [
        (np.ndarray, 2**20),
        (np.ndarray, 2**21),
    ]


@pytest.mark.parametrize(("decodes", "remedy"), [(True, "data.workers"), (False, "local disk")])
def test_a_wait_that_stays_high_is_warned_of_once(decodes, remedy, caplog):
    watch = logs.InputWatch()
    for wait in [0.9, 0.9, 0.05] * 3 + [0.5, 0.5]:
        watch.add(wait, 25, decodes)
    assert not caplog.messages
    for _ in range(9):
        watch.add(0.4, 25, decodes)
    (message,) = caplog.messages
    assert "40%" in message and remedy in message


def test_each_event_is_one_clip_of_its_own_video():
    videos = [tuple(Event(n, i, ()) for n in range(count)) for i, count in enumerate([2, 0, 1, 3])]
    examples = [Example("", "", 9, events) for events in videos]
    items = clip_items(examples, [2, 0, 1, 3])
    expected = [Item(i, (event,)) for i, events in enumerate(videos) for event in events]
    assert (list(items), list(items[1::2]), items[-1]) == (expected, expected[1::2], expected[-1])
