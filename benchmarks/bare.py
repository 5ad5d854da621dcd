"""`python -m benchmarks.bare`: checks bfloat16 on this device, then times the models in it.

It needs JAX, Flax and Optax, and PyTorch for the peers; no data, no download and no environment
of its own. Each part prints a line of JSON when it ends, and one that fails stops no other.
"""

import os

# JAX then takes only the memory that it needs, and PyTorch has the rest.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import agreement, dnc, workload
from benchmarks.parts import Report, Result, add_only_flag
from benchmarks.rates import dnc_flops, search_flops, with_rate
from benchmarks.timing import Work, seconds
from benchmarks.workload import BEAMS, LENGTH, SEARCHED_CLIPS, Sizes, Training
from capera_jax.decoding.search import Search, beam_search
from capera_jax.training.step import make_step
from capera_jax.training.utilisation import flop_counter


def timed(work: Work) -> Result:
    """Returns the median time of three calls, and how much longer the first call took."""
    first, later = seconds(work), statistics.median(seconds(work) for _ in range(3))
    return {"seconds": later, "compile_seconds": max(first - later, 0)}


def job(sizes: Sizes, tuned: bool) -> tuple[Training, int]:
    """Returns the model and batch to train, and the number of steps to time."""
    steps = sizes.tuned_steps if tuned else sizes.cached_steps
    return Training(sizes, workload.BATCH_SIZE, tuned, jnp.bfloat16), steps


def training(ours: Training, steps: int) -> Result:
    """Times our training steps, and estimates the time of the paper's 50 epochs."""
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
    return result | {"examples_per_second": rate, "minutes_for_50_epochs": minutes}


def search(sizes: Sizes) -> Result:
    """Times our beam search."""
    ours = Training(sizes, SEARCHED_CLIPS, False, jnp.bfloat16)
    rules = Search(0, 1, BEAMS, LENGTH)  # With random weights, some caption takes every step.
    find, variables = jax.jit(partial(beam_search, ours.model, rules)), ours.state().variables
    result = timed(lambda: jax.block_until_ready(find(variables, ours.batch.inputs)))
    return with_rate(result, search_flops(sizes.decoder, SEARCHED_CLIPS * BEAMS * LENGTH))


def dnc_encoder(sizes: Sizes) -> Result:
    """Times the DNC encoder's forward and backward pass."""
    videos = np.random.default_rng(0).random(sizes.videos, np.float32)
    result = timed(dnc.make_ours(sizes.dnc.clone(dtype=jnp.bfloat16), videos))
    return with_rate(result, dnc_flops(sizes.dnc, sizes.videos))


def peer(sizes: Sizes, tuned: bool) -> Result:
    """Times the same training steps in plain PyTorch."""
    from benchmarks import plain_torch

    ours, steps = job(sizes, tuned)
    theirs = timed(plain_torch.training(ours, steps))["seconds"]
    return {"peer_examples_per_second": steps * workload.BATCH_SIZE / theirs}


def parts(sizes: Sizes) -> dict[str, Callable[[], Result]]:
    """Returns the parts by name: first the checks, then the timings in order of importance."""
    return {
        "check_attention": lambda: agreement.attention(masked=False),
        "check_masked_attention": lambda: agreement.attention(masked=True),
        "check_captioner": lambda: agreement.captioner(sizes),
        "check_dnc": lambda: agreement.dnc(sizes),
        "check_smolvlm": lambda: agreement.smolvlm(sizes),
        "check_siglip": lambda: agreement.siglip(sizes),
        "fine_tuning": lambda: training(*job(sizes, tuned=True)),
        "cached": lambda: training(*job(sizes, tuned=False)),
        "search": lambda: search(sizes),
        "dnc": lambda: dnc_encoder(sizes),
        "fine_tuning_peer": lambda: peer(sizes, tuned=True),
        "cached_peer": lambda: peer(sizes, tuned=False),
    }


def main(arguments: list[str]) -> None:
    sizes, report = workload.for_this_device(), Report()
    known = parts(sizes)
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bare", description=__doc__)
    add_only_flag(parser, known)
    names = parser.parse_args(arguments).only
    if names is None:  # PyTorch cannot follow us to a TPU.
        names = [x for x in known if jax.default_backend() != "tpu" or not x.endswith("_peer")]

    device, toy = jax.devices()[0].device_kind, sizes is workload.TOY
    print(json.dumps({"device": device, "jax": jax.__version__, "toy": toy}))
    for name in names:
        report.run(name, known[name])
    report.exit_if_any_failed()


if __name__ == "__main__":
    main(sys.argv[1:])
