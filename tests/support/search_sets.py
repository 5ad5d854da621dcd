"""A small captioned set for a toy SigLIP, and its embeddings worked out from first principles."""

import itertools
import json

import numpy as np
from PIL import Image

from capera_jax.media.video import Video
from tests.support.siglip_files import COLOURS

# The toy tokenizer knows only the colours, so each of these is another sentence to it.
SENTENCES = [" ".join(words) for words in itertools.product(COLOURS, repeat=3)]


def write_metadata(folder, rows):
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return rows


def write_noise_photos(folder, count, split="test"):
    """Returns the rows of photos with one to three captions each, all of them different."""
    folder.mkdir(exist_ok=True)
    rng, sentences, rows = np.random.default_rng(count), iter(SENTENCES), []
    for number in range(count):
        name = f"{split}{number}.png"
        Image.fromarray(rng.integers(0, 256, (2, 2, 3), np.uint8)).resize((16, 16)).save(
            folder / name
        )
        captions = list(itertools.islice(sentences, 1 + number % 3))
        rows.append({"file_name": name, "split": split, "captions": captions})
    return rows


def unit(vector):
    return vector / np.linalg.norm(vector, axis=-1, keepdims=True)


def frame_vectors(embedder, path, times=(0,)):
    with Video(path) as video:
        return embedder.frames(video.frames(times, embedder.size, embedder.resample))
