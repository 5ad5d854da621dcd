"""Times the training and scoring of `dense` on ActivityNet's annotations, with generated features.

The features carry no information about the events, so the scores do not measure a model.
"""

import json
import random
import tempfile
import time
from pathlib import Path

import capera_jax
from benchmarks.command import train
from benchmarks.prepare_memory import write_activitynet

SMALL = {"memory.controller": 32, "memory.slots": 8, "memory.slot_width": 8, "memory.read_heads": 1}
SMALL |= {"decoder.width": 64, "decoder.embedding": 32, "decoder.min_word_count": 20}
SHORT = {"train.steps": 150, "train.batch_size": 16, "train.shapes": 1, "data.validation": False}


def run() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        source, workdir = Path(scratch, "activitynet"), Path(scratch, "run")
        write_activitynet(source)
        paths = {"data.source": source, "cache_dir": Path(scratch, "cache")}
        cost = train("dense", SMALL | SHORT | paths, workdir)

        # A good model's sentences all differ, which is the most work for METEOR.
        submission = json.loads((workdir / "predictions" / "test_dense.json").read_text())
        videos = json.loads((source / "train.json").read_text()).values()
        sentences = [sentence for video in videos for sentence in video["sentences"]]
        random.Random(0).shuffle(sentences)
        events = (event for events in submission["results"].values() for event in events)
        for event, sentence in zip(events, sentences, strict=False):
            event["sentence"] = sentence

        result = {f"train_{key}": value for key, value in cost.items()}
        references = [source / "val_1.json", source / "val_2.json"]
        for protocol in ("activitynet", "paragraph"):
            start = time.perf_counter()
            scores = capera_jax.score(submission, references, protocol=protocol)
            result[f"{protocol}_seconds"] = time.perf_counter() - start
            result |= {
                f"{protocol}_{k}": x for k, x in scores.items() if isinstance(x, int | float)
            }
    return result
