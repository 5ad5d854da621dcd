"""`python -m benchmarks.bare`: checks bfloat16 on this device, then times the models in it.

It needs JAX, Flax and Optax, and PyTorch for the peers; no data, no download and no environment
of its own. Each part prints a line of JSON when it ends, and one that fails stops no other.
"""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.45")

import argparse
import json
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import agreement, dnc, workload
from benchmarks.rates import Result, dnc_flops, search_flops, with_rate
from benchmarks.timing import Work, seconds
from benchmarks.workload import BEAMS, LENGTH, SEARCHED_CLIPS, Sizes, Training
from capera_jax.decoding.search import Search, beam_search
from capera_jax.training.step import make_step
from capera_jax.training.utilisation import flop_counter

Results = dict[str, Result]


def timed(work: Work) -> Result:
    first, later = seconds(work), statistics.median(seconds(work) for _ in range(3))
    return {"seconds": later, "compile_seconds": max(first - later, 0)}


def job(sizes: Sizes, tuned: bool) -> tuple[Training, int]:
    """What is trained, and for how many steps."""
    clips = sizes.tuned_clips if tuned else workload.BATCH_SIZE
    steps = sizes.tuned_steps if tuned else sizes.cached_steps
    return Training(sizes, clips, tuned, jnp.bfloat16), steps


def training(ours: Training, steps: int) -> Result:
    state, step = ours.state(), make_step(ours.model, workload.OPTIMIZER, seed=0)
    batch = jax.tree.map(lambda array: array[None], ours.batch)
    flops = steps * flop_counter(ours.model, state.variables)(batch)

    def work() -> None:
        nonlocal state
        for _ in range(steps):
            state, measured = step(state, batch)
        jax.block_until_ready(state)
        if not np.isfinite(measured["gradient_norm"]):
            raise FloatingPointError("The gradient is not finite.")

    result = with_rate(timed(work), flops)
    rate = steps * len(ours.tokens) / result["seconds"]
    minutes = workload.EPOCHS * workload.CLIPS / rate / 60
    return result | {"clips_per_second": rate, "minutes_for_50_epochs": minutes}


def search(sizes: Sizes) -> Result:
    ours = Training(sizes, SEARCHED_CLIPS, False, jnp.bfloat16)
    rules = Search(0, 1, BEAMS, LENGTH)  # With random weights, some caption takes every step.
    find, variables = jax.jit(partial(beam_search, ours.model, rules)), ours.state().variables
    result = timed(lambda: jax.block_until_ready(find(variables, ours.batch.inputs)))
    return with_rate(result, search_flops(sizes.decoder, SEARCHED_CLIPS * BEAMS * LENGTH))


def memory(sizes: Sizes) -> Result:
    videos = np.random.default_rng(0).random(sizes.videos, np.float32)
    result = timed(dnc.make_ours(sizes.dnc.clone(dtype=jnp.bfloat16), videos))
    return with_rate(result, dnc_flops(sizes.dnc, sizes.videos))


def peer(sizes: Sizes, tuned: bool, ours: Result) -> Result:
    from benchmarks import plain_torch

    theirs = timed(plain_torch.training(*job(sizes, tuned)))["seconds"]
    return {"peer_seconds": theirs} | ({"ratio": theirs / ours["seconds"]} if ours else {})


def parts(sizes: Sizes, done: Results) -> dict[str, Callable[[], Result]]:
    """The checks, then the figures, the most wanted first."""
    return {
        "check_attention": lambda: agreement.attention(masked=False),
        "check_masked_attention": lambda: agreement.attention(masked=True),
        "check_captioner": lambda: agreement.captioner(sizes),
        "check_dnc": lambda: agreement.dnc(sizes),
        "fine_tuning": lambda: training(*job(sizes, tuned=True)),
        "cached": lambda: training(*job(sizes, tuned=False)),
        "search": lambda: search(sizes),
        "dnc": lambda: memory(sizes),
        "fine_tuning_peer": lambda: peer(sizes, True, done.get("fine_tuning", {})),
        "cached_peer": lambda: peer(sizes, False, done.get("cached", {})),
    }


def main(arguments: list[str]) -> None:
    toy, done, failed = jax.default_backend() == "cpu", {}, []
    known = parts(workload.TOY if toy else workload.PAPER, done)
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bare", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=known, metavar="PART", help=", ".join(known))
    names = parser.parse_args(arguments).only
    if names is None:  # PyTorch cannot follow us to a TPU.
        names = [x for x in known if jax.default_backend() != "tpu" or not x.endswith("_peer")]

    print(json.dumps({"device": jax.devices()[0].device_kind, "jax": jax.__version__, "toy": toy}))
    start = time.perf_counter()
    for name in names:
        try:
            done[name] = known[name]()
        except Exception:
            traceback.print_exc()
        ok = name in done and agreement.agrees(done[name])
        failed += [] if ok else [name]
        figures = {key: float(f"{x:.4g}") for key, x in done.get(name, {}).items()}
        elapsed = round(time.perf_counter() - start)
        print(json.dumps({"part": name, "ok": ok} | figures | {"elapsed": elapsed}), flush=True)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
