"""Tests the DNC's memory on ActivityNet's real sentences, with features that say nothing.

Every video has the same single row of features, so only the memory can know how far the story has
come. This is no reproduction of the paper's scores, which need the videos.
"""

import json
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np

import capera_jax
from benchmarks.data import DATA
from capera_jax.annotations.readers import read_annotations
from capera_jax.metrics.baselines import blind_caption
from capera_jax.metrics.comparison import compare
from capera_jax.metrics.corpus import cider_per_caption
from capera_jax.metrics.pairing import Prediction

ANNOTATIONS = DATA / "activitynet"
FILES = ("train.json", "val_1.json", "val_2.json")
ROW = np.ones((1, 4), np.float32)
LAST_POSITION = 5  # The baseline that knows the position gives all later events one sentence.
# These fields shrink `dnc_packed` to suit a CPU.
SMALL = {"memory.controller": 64, "memory.slots": 16, "memory.slot_width": 16}
SMALL |= {"memory.dropout": 0.0, "memory.event_steps": 1, "memory.videos_per_lane": 4}
SMALL |= {"decoder.width": 192, "decoder.embedding": 96, "decoder.dropout": 0.0}
SMALL |= {"decoder.min_word_count": 20, "decoder.max_tokens": 32, "decode.max_length": 32}
RECIPE = {"decoder.feed_context": True}
RECIPE |= {
    "train.epochs": 4,
    "train.batch_size": 32,
    "train.learning_rate": 1e-2,
    "train.shapes": 2,
}
RECIPE |= {"train.checkpoint_every": 10_000, "data.validation": False}
# The most probable sentence is not the one that scores best, so a second stage seeks that.
RECIPE |= {"self_critical.steps": 200, "self_critical.learning_rate": 2e-3}


def write_source(folder: Path) -> None:
    """Writes the real annotations, and the constant row for each video."""
    folder.mkdir()
    for name in FILES:
        shutil.copyfile(ANNOTATIONS / name, folder / name)
    with h5py.File(folder / "features.hdf5", "w") as file:
        for id in {id for name in FILES for id in json.loads((folder / name).read_text())}:
            file[f"{id}/features"] = ROW


def by_position() -> float:
    """Scores the most typical training sentence of each position, on the test events."""
    train, test = (read_annotations(ANNOTATIONS / name) for name in FILES[:2])
    events = [(n, e.captions) for video in train.values() for n, e in enumerate(video.events)]
    sentences = [
        blind_caption(captions for n, captions in events if min(n, LAST_POSITION) == position)
        for position in range(LAST_POSITION + 1)
    ]
    predictions = [
        Prediction(id, event, sentences[min(n, LAST_POSITION)])
        for id, video in test.items()
        for n, event in enumerate(video.events)
    ]
    return float(cider_per_caption([predictions]).mean())


def run() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        write_source(source := Path(scratch, "activitynet"))
        fields = SMALL | RECIPE | {"data.source": source, "cache_dir": Path(scratch, "cache")}
        runs = {False: Path(scratch, "no_context"), True: Path(scratch, "context")}
        without, scores = (
            capera_jax.train("dnc_packed", run, overrides=fields | {"memory.context": context})
            for context, run in runs.items()
        )
        wiped = capera_jax.evaluate(runs[True], ablate="memory")["ablations"]["memory"]
        files = [run / "predictions" / "test.json" for run in runs.values()]
        comparison = compare(files[0], files[1], source / "val_1.json", None)
    gain, blind = comparison.scores["cider"], scores["test"]["blind"]
    return {
        "by_position": by_position(),
        "fixed": blind["cider"],
        "fixed_official": blind["activitynet"]["cider"],
        "no_context": without["test"]["cider"],
        "context": scores["test"]["cider"],
        "context_official": scores["test"]["activitynet"]["cider"],
        "wiped": wiped["cider"],
        "gain_low": gain["interval"][0],
        "gain_high": gain["interval"][1],
        "gain_p": gain["p_value"],
    }
