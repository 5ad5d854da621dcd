"""The pipeline decodes a video once for all of its readers, and gives them the right frames."""

import contextlib
import itertools
import threading
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from capera_jax.errors import MediaError
from capera_jax.inference import events, pipeline
from capera_jax.inference.pipeline import AnalysedEvent, EndOfFile, Job
from capera_jax.media import scan, stream
from capera_jax.media.key_frames import KeyFrame
from capera_jax.media.playback import Playback
from capera_jax.media.stream import FrameStream, requests
from capera_jax.media.video import Video, clip_times
from tests.media.test_shots import BLUE, BROWN, FPS, GREEN, pan
from tests.support.cards import table, toy_flags
from tests.support.commands import succeed
from tests.support.footage import blanked, encode

ONE_SHOT = encode(list(pan(GREEN, 14)), rate=FPS)
THREE_SHOTS = encode([*pan(GREEN, 3.3), *pan(BROWN, 6, 1), *pan(BLUE, 4.7, 2)], rate=FPS)
LONGEST = 4


class FrameReader:
    """Gives back the frames that it sampled, and notes the size of each batch."""

    def __init__(self, count, size, batch_sizes=(1, 1)):
        self.count, self.size, self.batch_sizes, self.batches = count, size, batch_sizes, []

    def frames(self, video, span):
        return requests(clip_times(*span, self.count), self.size, "bilinear")

    def sample(self, video, span):
        return np.stack(list(video.frames(clip_times(*span, self.count), self.size, "bilinear")))

    def analyse(self, samples):
        self.batches.append(len(samples))
        return samples


def job(media, *readers, finder=None):
    finder = finder or events.at_shots(LONGEST)
    return Job(Path("clip"), partial(FrameStream, partial(Video, media)), finder, readers)


def events_of(*jobs):
    return [item for item in pipeline.analyse(jobs) if isinstance(item, AnalysedEvent)]


@pytest.fixture
def decoded(monkeypatch):
    """How often each frame has come out of a decoder, by the bytes of its file and its time."""
    counts, play, alone = Counter(), Playback._decoded, KeyFrame.decode

    def counted(self, packets):
        for frame in play(self, packets):
            counts[self._container.size, frame.pts] += 1
            yield frame

    def counted_alone(key):
        counts["key frames, looked at ahead"] += 1
        return alone(key)

    monkeypatch.setattr(Playback, "_decoded", counted)
    monkeypatch.setattr(KeyFrame, "decode", counted_alone)
    return counts


def test_index_decodes_each_frame_of_each_video_once(tmp_path, decoded):
    (card := tmp_path / "card").mkdir()
    (card / "one.mp4").write_bytes(ONE_SHOT)
    (card / "three.mp4").write_bytes(THREE_SHOTS)
    embedder, captioner = toy_flags(tmp_path)
    succeed("index", card, f"--output={tmp_path / 'out'}", *embedder, *captioner)
    assert [bool(row["caption"]) for row in table(tmp_path / "out")] == [True] * 4
    assert set(decoded.values()) == {1} and len(decoded) == 2 * 14 * FPS


def test_one_long_shot_is_decoded_once_even_if_it_is_too_large_to_hold(decoded, monkeypatch):
    monkeypatch.setattr(stream, "HELD_BYTES", 0)
    assert len(events_of(job(ONE_SHOT, FrameReader(4, 24), FrameReader(3, 8)))) == 4
    assert decoded.pop("key frames, looked at ahead", 0) <= 12
    assert set(decoded.values()) == {1}


def test_after_a_cut_in_a_large_video_all_readers_share_one_look_back(decoded, monkeypatch):
    monkeypatch.setattr(stream, "HELD_BYTES", 0)
    events_of(job(THREE_SHOTS, FrameReader(4, 24), FrameReader(3, 8), FrameReader(5, 12)))
    decoded.pop("key frames, looked at ahead", 0)
    assert max(decoded.values()) == 2


def test_windows_are_decoded_once_with_no_frames_held(decoded):
    found = events_of(
        job(THREE_SHOTS, FrameReader(4, 24), FrameReader(3, 8), finder=events.in_windows(3))
    )
    assert len(found) == 5 and set(decoded.values()) == {1}


@pytest.mark.parametrize("held_bytes, expected_bytes", [(2**29, 2**28), (0, 2**28), (0, 0)])
@pytest.mark.parametrize("spans", [None, [(0, 9), (2, 4), (3, 14)]], ids=["found", "overlapping"])
def test_readers_get_the_frames_that_a_video_of_their_own_would_give(
    held_bytes, expected_bytes, spans, monkeypatch
):
    monkeypatch.setattr(stream, "HELD_BYTES", held_bytes)
    monkeypatch.setattr(stream, "EXPECTED_BYTES", expected_bytes)
    readers = FrameReader(4, 24), FrameReader(4, 24), FrameReader(3, 8)
    found = events_of(job(THREE_SHOTS, *readers, finder=spans and events.listed(spans)))
    assert len(found) == (3 if spans else 5)
    for event, reader in itertools.product(found, readers):
        with Video(THREE_SHOTS) as video:
            np.testing.assert_array_equal(event.results[reader], reader.sample(video, event.span))


def test_batches_are_filled_across_files_and_a_bad_file_stops_no_other():
    reader, whole = FrameReader(1, 8, batch_sizes=(2, 3)), events.in_windows(0)
    files = [ONE_SHOT, b"no video", *[THREE_SHOTS] * 5]
    jobs = [job(media, reader, finder=whole) for media in files]
    ends = [item for item in pipeline.analyse(jobs) if isinstance(item, EndOfFile)]
    assert [end.job for end in ends] == jobs and reader.batches == [2, 3, 1]
    assert [end.duration for end in ends] == [14, 0, 14, 14, 14, 14, 14]
    assert [type(end.error) for end in ends if end.error] == [MediaError]


def test_the_events_before_a_damaged_place_come_before_its_error():
    damaged = job(blanked(ONE_SHOT, 100, 130), FrameReader(2, 8), finder=events.in_windows(2))
    *found, end = pipeline.analyse([damaged])
    assert len(found) == 5 and "damaged" in str(end.error)


def test_a_batch_of_large_samples_is_cut_short(monkeypatch):
    monkeypatch.setattr(pipeline, "SAMPLE_BYTES", 2 * 8 * 8 * 3)
    reader = FrameReader(1, 8, batch_sizes=(16, 16))
    events_of(job(ONE_SHOT, reader, finder=events.in_windows(2)))
    assert reader.batches == [2, 2, 2, 1]


def test_the_next_file_is_decoded_while_a_model_runs():
    first, second, sampled = FrameReader(1, 8), FrameReader(1, 8), threading.Event()
    sample = second.sample
    second.sample = lambda *arguments: (sample(*arguments), sampled.set())[0]
    first.analyse = lambda samples: [sampled.wait(30)]
    whole = events.in_windows(0)
    found = events_of(job(ONE_SHOT, first, finder=whole), job(ONE_SHOT, second, finder=whole))
    assert found[0].results[first] is True


def test_stopping_early_ends_the_reading():
    def endless(video, foresee):
        yield 0, 1
        while True:
            list(video.frames([1], 8, "bilinear"))

    before = threading.active_count()
    with contextlib.closing(
        pipeline.analyse([job(ONE_SHOT, FrameReader(1, 8), finder=endless)])
    ) as items:
        assert next(items).span == (0, 1)
    assert threading.active_count() <= before


def test_a_long_file_does_not_wait_for_the_next_to_fill_its_last_batch(monkeypatch):
    monkeypatch.setattr(pipeline, "LONG_FILE_SECONDS", 10)
    reader, windows = FrameReader(1, 8, batch_sizes=(4, 4)), events.in_windows(2)
    events_of(job(ONE_SHOT, reader, finder=windows), job(ONE_SHOT, reader, finder=windows))
    assert reader.batches == [4, 3, 4, 3]


@pytest.mark.parametrize("held_bytes", [0, 2**29])
def test_damage_in_a_steady_stretch_that_no_reader_wants_is_passed_over(held_bytes, monkeypatch):
    monkeypatch.setattr(stream, "HELD_BYTES", held_bytes)
    monkeypatch.setattr(scan, "may_hold_cut", lambda *_: False)
    damaged = blanked(encode(list(pan(GREEN, 14, speed=0)), rate=FPS, options={"g": "20"}), 22, 39)
    event, end = pipeline.analyse([job(damaged, FrameReader(1, 8), finder=events.at_shots(30))])
    assert event.span == (0, 14) and not end.error
