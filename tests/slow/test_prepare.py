import multiprocessing
import struct
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.prepare_memory import write_activitynet, write_era
from capera_jax.annotations.readers import read_annotations
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources.formats import DataSpec
from tests.support.footage import clip

PREPARE = """
import logging, sys
from capera_jax.data.prepared_sets import prepare
from capera_jax.data.sources.formats import DataSpec
logging.basicConfig(level="INFO")
print(prepare(DataSpec("synthetic", examples=400), sys.argv[1]).digest)
"""


def start(cache):
    command = [sys.executable, "-c", PREPARE, cache]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_era_archive_with_every_real_id_gets_the_right_captions(real_data, tmp_path):
    video = clip(0, frames=1)

    def signed(split, key):
        """The same MP4 each time, with its own name in a box that players skip."""
        name = f"{split}/{key}".encode()
        return video + struct.pack(">I4s", 8 + len(name), b"free") + name

    write_era(tmp_path, signed)
    splits = prepare(DataSpec("capera", str(tmp_path)), tmp_path / "cache").splits
    assert (len(splits["train"]) + len(splits["val"]), len(splits["test"])) == (1473, 1391)
    assert len({example.label for example in splits["val"].examples}) == 25
    for name, origin in (("train", "train"), ("val", "train"), ("test", "test")):
        videos = read_annotations(real_data / "capera" / f"CapERA_DATASET_{origin}.json")
        for i, example in enumerate(splits[name].examples):
            assert splits[name].media(i) == signed(origin, example.id)
            assert example.events[0].captions == videos[example.id].events[0].captions


def test_real_activitynet_annotations_with_features_of_true_length(real_data, tmp_path):
    write_activitynet(tmp_path, width=5)
    dataset = prepare(DataSpec("activitynet", str(tmp_path)), tmp_path / "cache")
    train, val, test = dataset.splits.values()
    assert (len(train) + len(val), len(test)) == (10_009, 4917) and 450 < len(val) < 550
    assert [len(file) for file in dataset.references["test"]] == [4917, 4885]
    longest = np.argmax([example.duration for example in train.examples])
    assert train.features(longest).shape == (round(train.examples[longest].duration * 3.75), 5)


def test_two_processes_prepare_once_between_them(tmp_path):
    processes = [start(tmp_path), start(tmp_path)]
    (first, first_log), (second, second_log) = (process.communicate() for process in processes)
    assert [process.returncode for process in processes] == [0, 0] and first == second
    assert (first_log + second_log).count("MB of disk") == 1


def test_killed_preparation_leaves_nothing_in_use_and_does_not_block(tmp_path):
    with start(tmp_path) as process:
        while not list(tmp_path.glob("datasets/*/*/*/*array_record*")):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert list(tmp_path.rglob("*incomplete*")) and not list(tmp_path.rglob("index.json"))
    spec = DataSpec("synthetic", examples=400)
    assert prepare(spec, tmp_path).digest == prepare(spec, tmp_path / "undisturbed").digest
    assert not list(tmp_path.rglob("*incomplete*"))


def test_split_is_read_in_a_worker_process(tmp_path):
    split = prepare(DataSpec("synthetic", examples=4), tmp_path).splits["train"]
    expected = [split.media(i) for i in range(4)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(split.media, range(4))) == expected
