"""Training, fine-tuning, beam search and the DNC in bfloat16, each beside PyTorch.

On a GPU these are the papers' sizes. On a CPU they are toys, which show only that it runs.
`ratio` is that of fine-tuning. `benchmarks.bare` does the same work without data or libraries.
"""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.45")

import jax
import jax.numpy as jnp

from benchmarks import decoder, dnc, search, workload
from benchmarks.captions import Setting
from benchmarks.rates import Result, dnc_flops, search_flops, with_rate
from benchmarks.timing import race
from capera_jax.models.dnc import DncEncoder
from capera_jax.training.utilisation import flop_counter

TOY = {"decoder.width": 32, "decoder.heads": 2, "decoder.layers": 1, "decoder.tokenizer": "words"}
TOY_SIZES = {"image_size": 32, "width": 32, "layers": 1, "heads": 2, "hidden": 32}
TOY |= {f"encoder.sizes.{name}": size for name, size in TOY_SIZES.items()}


def training(setting: Setting, steps: int) -> Result:
    result = race(lambda: decoder.ours(setting, steps), lambda: decoder.peer(setting, steps), 3)
    count = flop_counter(setting.model, jax.eval_shape(setting.state).variables)
    train = setting.config.train
    whole_run = train.epochs * len(setting.clips) / train.batch_size / steps * result["seconds"]
    flops = sum(count(batch) for batch in decoder.batches(setting, steps))
    return with_rate(result, flops) | {"minutes_for_50_epochs": whole_run / 60}


def beam_search(setting: Setting) -> Result:
    result = race(lambda: search.ours(setting), lambda: search.peer(setting), 3)
    tokens = workload.SEARCHED_CLIPS * workload.BEAMS * workload.LENGTH
    return with_rate(result, search_flops(setting.model.decoder, tokens))


def memory(model: DncEncoder, shape: tuple[int, int, int]) -> Result:
    return with_rate(dnc.run(model, shape), dnc_flops(model, shape))


def run() -> Result:
    toy = jax.default_backend() == "cpu"
    fields = (TOY if toy else {}) | {"dtype": "bfloat16"}
    sizes = workload.TOY if toy else workload.PAPER
    tuned = {"encoder.frozen": False, "train.remat": False, "train.batch_size": sizes.tuned_clips}
    parts = {
        "cached": lambda: training(Setting(fields), sizes.cached_steps),
        "fine_tuning": lambda: training(Setting(fields | tuned), sizes.tuned_steps),
        "search": lambda: beam_search(Setting(fields)),
        "dnc": lambda: memory(sizes.dnc.clone(dtype=jnp.bfloat16), sizes.videos),
    }
    result = {f"{name}_{key}": x for name, part in parts.items() for key, x in part().items()}
    return {"toy": toy} | result | {"ratio": result["fine_tuning_ratio"]}
