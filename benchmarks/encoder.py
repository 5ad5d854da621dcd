"""Times full-size TimeSformer on 8 frames against `transformers`, in float32 on random weights."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import Work, race, seconds
from capera_jax.models.backbones import BackboneSpec, load_variables, make_backbone
from capera_jax.models.timesformer.model import TimeSformer

CLIPS, FRAMES = 1, 8  # On a CPU, larger batches make neither side faster.


def ours(spec: BackboneSpec, clips: np.ndarray) -> Work:
    encode = jax.jit(make_backbone(spec, jnp.float32).apply)
    variables = jax.device_put(load_variables(spec))
    return lambda: encode(variables, clips).block_until_ready()


def peer(clips: np.ndarray) -> Work:
    import torch
    import transformers

    model = transformers.TimesformerModel(transformers.TimesformerConfig(num_frames=FRAMES)).eval()
    pixels = ((torch.tensor(clips) / 255 - 0.45) / 0.225).movedim(-1, 2).contiguous()
    return torch.inference_mode()(lambda: model(pixels))


def flops_per_clip(model: TimeSformer) -> float:
    """Counts the operations of our products. The peer's blocks each have one more linear layer."""
    patches = (model.image_size // model.patch) ** 2
    linear = 8 * model.width + 2 * model.hidden
    attention = 2 * (patches + 1) + 2 * model.frames
    blocks = model.layers * (patches + 1) * (linear + attention)
    return 2 * model.frames * model.width * (blocks + patches * 3 * model.patch**2)


def matmul_rate() -> float:
    """Returns the most operations a second that JAX or PyTorch reaches on one large product."""
    import torch

    def best(rows: int, inner: int, columns: int) -> float:
        a, b = jnp.ones((rows, inner)), jnp.ones((inner, columns))
        c, d, out = torch.ones(rows, inner), torch.ones(inner, columns), torch.empty(rows, columns)
        products: list[Work] = [
            lambda: (a @ b).block_until_ready(),
            lambda: torch.mm(c, d, out=out),
        ]
        return 2 * rows * inner * columns / min(seconds(product) for product in products * 3)

    return max(best(3072, 3072, 3072), best(8192, 768, 768), best(1568, 768, 3072))


def run() -> dict[str, float]:
    clips = np.random.default_rng(0).integers(0, 256, (CLIPS, FRAMES, 224, 224, 3), np.uint8)
    spec = BackboneSpec("timesformer", "random", FRAMES)
    result = race(lambda: ours(spec, clips), lambda: peer(clips))
    rate, best = CLIPS * flops_per_clip(TimeSformer()) / result["seconds"], matmul_rate()
    return result | {
        "clips_per_second": CLIPS / result["seconds"],
        "gflops": rate / 1e9,
        "matmul_gflops": best / 1e9,
        "share_of_matmul_rate": rate / best,
    }
