"""Runs `caption` and `index` on a card, and records what is compiled and what each device gets.

`python -m tests.support.captioning_on_devices PLATFORM ARGUMENTS...` runs one command line with
that platform's branches, and prints the record as JSON.
"""

import contextlib
import json
import sys
from collections import Counter, defaultdict
from unittest import mock

import jax
import numpy as np

from tests.support.accelerators import pretend
from tests.support.commands import capera


@contextlib.contextmanager
def compilations():
    """Gives a count, by function, of the programs that XLA is asked for."""
    counts = Counter()

    def count(event, seconds, fun_name="", **_):
        if event == "/jax/core/compile/backend_compile_duration":
            counts[fun_name.removeprefix("jit(").removesuffix(")")] += 1

    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        yield counts
    finally:
        jax.monitoring.unregister_event_duration_listener(count)


@contextlib.contextmanager
def real_rows():
    """Gives, for each shape of row, how many rows each device got that were not padding.

    Padding repeats a row, so a row counts only for the first device that it is dealt to.
    """
    counts, device_put = defaultdict(lambda: [0] * jax.device_count()), jax.device_put

    def spy(tree, *arguments, **options):
        placed = device_put(tree, *arguments, **options)
        if isinstance(tree, np.ndarray) and not placed.is_fully_replicated:
            shards = [np.asarray(shard.data) for shard in placed.addressable_shards]
            owners = {}
            for turn in zip(*shards, strict=True):
                for number, row in enumerate(turn):
                    owners.setdefault(row.tobytes(), number)
            for number in owners.values():
                counts[f"{placed.dtype}{list(placed.shape[1:])}"][number] += 1
        return placed

    with mock.patch.object(jax, "device_put", spy):
        yield counts


def main(platform, *arguments):
    branches = contextlib.nullcontext() if platform == "cpu" else pretend(platform)
    with branches, compilations() as compiled, real_rows() as rows:
        result = capera(*arguments)
    print(json.dumps(vars(result) | {"compiled": compiled, "rows": rows}))


if __name__ == "__main__":
    main(*sys.argv[1:])
