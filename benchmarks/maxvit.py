"""Times MaxViT-S on one clip of 8 frames against timm, in float32 on random weights."""

import numpy as np

from benchmarks.encoder import ours
from benchmarks.peer import import_timm
from benchmarks.timing import Work, race
from capera_jax.models.backbones import BackboneSpec

FRAMES = 8


def peer(clips: np.ndarray) -> Work:
    import torch

    timm = import_timm()
    # On a CPU it is fastest with the channels last, and on two frames at a time.
    model = timm.create_model("maxvit_small_tf_224").eval().to(memory_format=torch.channels_last)
    batches = (torch.tensor(clips[0]) / 127.5 - 1).movedim(-1, 1).split(2)
    return torch.inference_mode()(lambda: [model.forward_features(x).mean((2, 3)) for x in batches])


def run() -> dict[str, float]:
    clips = np.random.default_rng(0).integers(0, 256, (1, FRAMES, 224, 224, 3), np.uint8)
    spec = BackboneSpec("maxvit", "random", FRAMES)
    result = race(lambda: ours(spec, clips), lambda: peer(clips))
    return result | {
        "frames_per_second": FRAMES / result["seconds"],
        "peer_frames_per_second": FRAMES / result["peer_seconds"],
    }
