"""The shards of the feature and frame caches."""

import gc
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from capera_jax.data import shards
from capera_jax.data.shards import Shards, write_shards
from capera_jax.errors import CaperaError
from capera_jax.media.feature_files import read_features

ARRAYS = {"a" * n: np.full((n, 3), n, np.uint8 if n % 2 else np.float32) for n in range(1, 30)}


def assert_holds(folder, arrays):
    stored = Shards(folder)
    assert stored.holds([*arrays, "", "b", "a" * 99]).tolist() == [True] * len(arrays) + [False] * 3
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(stored.__getitem__, [*arrays] * 5)
        for ours, theirs in zip(found, [*arrays.values()] * 5, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_arrays_come_back_from_more_shards_than_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 300)
    monkeypatch.setattr(shards, "OPEN_SHARDS", 2)
    write_shards(tmp_path, ARRAYS.items())
    assert 2 < len(list(tmp_path.glob("*.array_record"))) < len(ARRAYS) / 2
    assert_holds(tmp_path, ARRAYS)


def test_slow_work_is_stored_as_it_goes_and_an_interruption_keeps_the_rest(tmp_path, monkeypatch):
    def arrays():
        monkeypatch.setattr(shards, "SHARD_SECONDS", 0)
        yield "first", np.ones(1)
        assert_holds(tmp_path, {"first": np.ones(1)})
        monkeypatch.setattr(shards, "SHARD_SECONDS", 1e6)
        yield "second", np.ones(2)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_shards(tmp_path, arrays())
    assert_holds(tmp_path, {"first": np.ones(1), "second": np.ones(2)})


@pytest.mark.parametrize(
    "damage", ["no records", "records cut short", "no names", "names cut short", "names garbled"]
)
def test_half_a_shard_holds_nothing_until_it_is_written_again(tmp_path, damage):
    write_shards(tmp_path, ARRAYS.items())
    (names,) = tmp_path.glob("*.names")
    {
        "no records": names.with_suffix(".array_record").unlink,
        "records cut short": lambda: os.truncate(names.with_suffix(".array_record"), 70_000),
        "no names": names.unlink,
        "names cut short": lambda: names.write_text("a\naa"),
        "names garbled": lambda: names.write_bytes(b"a\n\xff\xfe"),
    }[damage]()
    assert not Shards(tmp_path).holds([*ARRAYS]).any()
    write_shards(tmp_path, ARRAYS.items())
    assert_holds(tmp_path, ARRAYS)


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"\7\7", b"\7\6"),
    ],
    ids=["empty", "cut short", "a bit flipped"],
)
def test_damaged_records_are_named_and_dropped(tmp_path, damage):
    write_shards(tmp_path, ARRAYS.items())
    (path,) = tmp_path.glob("*.array_record")
    stored = Shards(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CaperaError, match=f"{path.name} cannot be read"):
        stored["a" * 7]
    assert not Shards(tmp_path).holds([*ARRAYS]).any()


def test_threads_may_interrupt_each_other_in_the_middle_of_a_header(tmp_path, request):
    """In Python 3.11, `ast` fails if a collection lets a thread of another depth into it."""
    write_shards(tmp_path, [("sharded", ARRAYS["aa"])])
    np.save(tmp_path / "alone.npy", ARRAYS["aa"])
    stored = Shards(tmp_path)

    def read(depth):
        if depth:
            return read(depth - 1)
        return stored["sharded"], read_features(tmp_path / "alone.npy")

    thresholds = gc.get_threshold()
    request.addfinalizer(lambda: (gc.set_threshold(*thresholds), gc.callbacks.pop()))
    gc.callbacks.append(lambda *_: time.sleep(1e-4))
    gc.set_threshold(1, 10**6)
    with ThreadPoolExecutor(4) as pool:
        assert (np.array([*pool.map(read, [*range(7)] * 20)]) == 2).all()
