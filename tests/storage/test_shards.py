"""The cache's file format."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from capera_jax.errors import CaperaError
from capera_jax.media.feature_files import read_features
from capera_jax.storage import shards
from capera_jax.storage.shards import Shards, write_shards

ARRAYS = {"a" * n: np.full((n, 3), n, np.uint8 if n % 2 else np.float32) for n in range(1, 30)}


def assert_holds(folder, arrays):
    stored = Shards(folder)
    assert stored.holds([*arrays, "", "b", "a" * 99]).tolist() == [True] * len(arrays) + [False] * 3
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(stored.__getitem__, [*arrays] * 5)
        for ours, theirs in zip(found, [*arrays.values()] * 5, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_arrays_come_back_from_many_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 300)
    write_shards(tmp_path, ARRAYS.items())
    assert 2 < len(list(tmp_path.glob("*.shard"))) < len(ARRAYS) / 2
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


@pytest.mark.parametrize("size", [0, 4, 50, -1])
def test_a_shard_that_is_cut_off_holds_nothing_until_it_is_written_again(tmp_path, size):
    write_shards(tmp_path, ARRAYS.items())
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:size])
    assert not Shards(tmp_path).holds([*ARRAYS]).any()
    write_shards(tmp_path, ARRAYS.items())
    assert_holds(tmp_path, ARRAYS)


def test_any_shape_and_order_of_an_array_comes_back(tmp_path):
    table = np.arange(12.0).reshape(3, 4)
    arrays = {"scalar": np.array(2.5), "empty": table[:0], "turned": table.T, "gaps": table[0, ::2]}
    write_shards(tmp_path, arrays.items())
    assert_holds(tmp_path, arrays)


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
    (path,) = tmp_path.glob("*.shard")
    stored = Shards(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CaperaError, match=f"{path.name} cannot be read"):
        [stored[name] for name in ARRAYS]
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
