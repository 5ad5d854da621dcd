"""Tests the DNC's memory on ActivityNet's real sentences, with features that say nothing.

Every video has the same single row of features, so only the memory can know how far the story has
come. This is no reproduction of the paper's scores, which need the videos.
"""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import capera_jax
from benchmarks.command import train
from benchmarks.data import DATA
from capera_jax.annotations.readers import read_annotations
from capera_jax.evaluation.submissions import by_video
from capera_jax.metrics.baselines import blind_caption
from capera_jax.metrics.corpus import cider_per_caption
from capera_jax.metrics.dense import activitynet_scores
from capera_jax.metrics.pairing import Prediction
from capera_jax.metrics.significance import paired_mean_test

ANNOTATIONS = DATA / "activitynet"
FILES = ("train.json", "val_1.json", "val_2.json")
ROW = np.ones((1, 4), np.float32)
LAST_POSITION = 5  # The baseline that knows the position gives all later events one sentence.
# These fields shrink `dnc_packed` to suit a CPU.
SMALL = {"memory.controller": 64, "memory.slots": 16, "memory.slot_width": 16}
SMALL |= {"memory.dropout": 0.0, "memory.event_steps": 1, "memory.videos_per_lane": 4}
SMALL |= {"decoder.width": 192, "decoder.embedding": 96, "decoder.dropout": 0.0}
SMALL |= {"decoder.min_word_count": 20, "decoder.max_tokens": 32, "decode.max_length": 32}
RECIPE = {"train.epochs": 4, "train.batch_size": 32, "train.learning_rate": 1e-2, "train.shapes": 2}
RECIPE |= {"train.checkpoint_every": 10_000, "data.validation": False, "train.score_test": False}
CONSENSUS = {"decode.consensus": 1024, "decode.temperature": 0.7, "decode.batch_size": 1}


def write_source(folder: Path) -> None:
    """Writes the real annotations, and the constant row for each video."""
    folder.mkdir()
    for name in FILES:
        shutil.copyfile(ANNOTATIONS / name, folder / name)
    with h5py.File(folder / "features.hdf5", "w") as file:
        for id in {id for name in FILES for id in json.loads((folder / name).read_text())}:
            file[f"{id}/features"] = ROW


def story(workdir: Path, events: int, decode: dict[str, Any] = CONSENSUS) -> list[str]:
    """Returns a model's caption for each position, which is the same in every video."""
    np.save(video := workdir.parent / "video.npy", ROW)
    segments = {"duration": events, "timestamps": [[n, n + 1] for n in range(events)]}
    captioner = capera_jax.load(workdir, overrides=decode)
    return [row.caption for row in captioner.caption(video, segments=segments)]


def blind_stories() -> dict[str, list[str]]:
    """Returns the most typical training sentence of all, and that of each position."""
    videos = read_annotations(ANNOTATIONS / "train.json").values()
    events = [(min(n, LAST_POSITION), e.captions) for v in videos for n, e in enumerate(v.events)]
    return {
        "fixed": [blind_caption(captions for _, captions in events)],
        "position": [
            blind_caption(captions for n, captions in events if n == position)
            for position in range(LAST_POSITION + 1)
        ],
    }


def told(sentences: Sequence[str], videos: dict[str, Any]) -> list[Prediction]:
    """Gives each event the sentence of its position, or the last one if there are too few."""
    return [
        Prediction(id, event, sentences[min(position, len(sentences) - 1)])
        for id, video in videos.items()
        for position, event in enumerate(video.events)
    ]


def run() -> dict[str, float]:
    test = read_annotations(ANNOTATIONS / "val_1.json")
    stories = blind_stories()
    with tempfile.TemporaryDirectory() as scratch:
        write_source(source := Path(scratch, "activitynet"))
        fields = SMALL | RECIPE | {"data.source": source, "cache_dir": Path(scratch, "cache")}
        for name, context in (("context", True), ("no_context", False)):
            train("dnc_packed", fields | {"memory.context": context}, Path(scratch, name))
            stories[name] = story(Path(scratch, name), max(len(v.events) for v in test.values()))
    stories["wiped"] = stories["context"][:1]

    runs = {name: told(sentences, test) for name, sentences in stories.items()}
    ciders = dict(zip(runs, cider_per_caption(list(runs.values())), strict=True))
    result = {name: float(scores.mean()) for name, scores in ciders.items()}
    pair = np.stack([ciders["no_context"], ciders["context"]])
    gain = paired_mean_test(pair, [prediction.id for prediction in runs["context"]])
    result |= dict(zip(("gain_low", "gain_high"), gain["interval"], strict=True))
    references = [read_annotations(ANNOTATIONS / name) for name in FILES[1:]]
    events = [{id: video.events for id, video in file.items()} for file in references]
    official = activitynet_scores(by_video(runs["fixed"]), events)
    return result | {"gain_p": gain["p_value"], "fixed_official": official["cider"]}
