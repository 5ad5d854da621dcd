"""Times fine-tuning batches from a warm frame cache, against a PyTorch loader that decodes them.

The clips are real drone footage in ERA's form: 5 s of H.264, 640 x 640, at 24 frames a second.
The peer has a worker for each core, and our own decoder, which scales only the frames it needs.
Neither side augments, and no model runs.
"""

import itertools
import json
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np

from benchmarks.data import DATA
from benchmarks.era import RATE, SECONDS, SIDE, distinct_copy, encode
from benchmarks.timing import Work, race
from capera_jax.config.reading import read_settings
from capera_jax.data.batches import AT_ONCE, training_batches
from capera_jax.data.datasets import Dataset
from capera_jax.data.family_data import split_layout
from capera_jax.data.prefetching import prefetch
from capera_jax.data.preparation import open_experiment
from capera_jax.data.tokens import tokenize, vocabulary_for
from capera_jax.families.family import Family
from capera_jax.media.sampling import Sampling
from capera_jax.media.video import Video
from capera_jax.parallel.sharding import host_shard, make_mesh, put_host_shard
from capera_jax.parallel.threads import cores
from capera_jax.training.stages import batching

CLIPS, BATCH_SIZE = 120, 12
PASSES = 20  # In each round we make this many passes over the clips, and the peer makes one.


def encode_like_era(source: Path) -> bytes:
    """Returns the first seconds of a video, encoded as ERA's clips are."""
    with Video(source) as video:
        return encode(video.frames(np.arange(SECONDS * RATE) / RATE, SIDE, "bilinear"), SIDE)


def write_clips(folder: Path) -> list[Path]:
    """Writes a `folder` data set of distinct copies of the drone clips, and returns their paths."""
    paths = [folder / f"{number}.mp4" for number in range(CLIPS)]
    contents = map(encode_like_era, sorted((DATA / "drone").glob("*.mp4")))
    for path, content in zip(paths, itertools.cycle(contents)):
        path.write_bytes(distinct_copy(content, path.stem.encode()))
    captions = [f"A drone films scene {n} from above as the light changes." for n in range(5)]
    rows = ({"file_name": path.name, "captions": captions, "split": "train"} for path in paths)
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return paths


def ours(family: Family, dataset: Dataset) -> Work:
    mesh, settings = make_mesh(), family.settings
    tokens = tokenize(
        dataset, vocabulary_for(family.vocabulary_spec(), dataset), settings.decoder.max_tokens
    )
    layout = split_layout(family, dataset, "train")
    batches = training_batches(layout, tokens, batching(family, host_shard(mesh)))
    steps, send = PASSES * CLIPS // BATCH_SIZE, partial(put_host_shard, mesh=mesh, axis=1)

    def work() -> None:
        for batch in prefetch(batches[:steps], AT_ONCE, send=send):
            jax.block_until_ready(batch)

    return work


@dataclass(frozen=True)
class DecodedClips:
    """A PyTorch data set that decodes a clip each time it is read."""

    paths: list[Path]
    sampling: Sampling

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        with Video(self.paths[index], alone=False) as video:
            return self.sampling.clip(video, 0, video.duration)


def peer(clips: DecodedClips) -> Work:
    from torch.utils.data import DataLoader

    workers = {"num_workers": cores(), "persistent_workers": True}
    loader = DataLoader(clips, BATCH_SIZE, True, multiprocessing_context="spawn", **workers)
    return lambda: sum(map(len, loader))


def run() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch, "clips")).mkdir()
        paths = write_clips(source)
        fields = {
            "cache_dir": f"{scratch}/cache",
            "data.name": "folder",
            "data.source": str(source),
            "encoder.frozen": False,
            "encoder.weights": "random",
            "decoder.tokenizer": "words",
            "train.batch_size": BATCH_SIZE,
        }
        family, dataset = open_experiment(read_settings("timesformer", fields))
        decoded = DecodedClips(paths, family.components.inputs.sampling)
        times = race(lambda: ours(family, dataset), lambda: peer(decoded), rounds=3)
    rate, peer_rate = PASSES * CLIPS / times["seconds"], CLIPS / times["peer_seconds"]
    return {
        "cores": cores(),
        "clips_per_second_per_core": rate / cores(),
        "peer_clips_per_second_per_core": peer_rate / cores(),
        "ratio": rate / peer_rate,
    }
