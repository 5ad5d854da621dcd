"""Times SigLIP's image tower on 8 frames against `transformers`, in float32 on random weights."""

import numpy as np

from benchmarks.encoder import ours
from benchmarks.peer import device, tower_config
from benchmarks.timing import Work, race
from capera_jax.models.backbones import BackboneSpec
from capera_jax.models.siglip.model import Siglip

FRAMES = 8


def peer(clips: np.ndarray, like: Siglip) -> Work:
    import torch
    import transformers

    config = transformers.SiglipVisionConfig(
        **tower_config(like, like.width), attn_implementation="sdpa"
    )
    model = transformers.SiglipVisionModel(config).eval().to(device())
    if device() == "cuda":  # It may then round a product's operands to TF32, as JAX does.
        torch.set_float32_matmul_precision("high")

    @torch.inference_mode()
    def work() -> None:
        pixels = (torch.from_numpy(clips[0]).to(device()) / 127.5 - 1).movedim(-1, 1).contiguous()
        model(pixels).pooler_output.cpu()

    return work


def run() -> dict[str, float]:
    clips = np.random.default_rng(0).integers(0, 256, (1, FRAMES, 224, 224, 3), np.uint8)
    spec = BackboneSpec("siglip", "random", FRAMES)
    result = race(lambda: ours(spec, clips), lambda: peer(clips, Siglip()), rounds=5)
    return result | {"frames_per_second": FRAMES / result["seconds"]}
