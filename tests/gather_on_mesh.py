"""A predictor's gathering of sharded variables on four devices, in a process of its own."""

from types import SimpleNamespace

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from capera_jax.decoding.predictor import Predictor
from capera_jax.sharding import make_mesh, put


def encode(variables, inputs, carry, method):
    return inputs * sum(array.sum() for array in variables.values()), carry


def main():
    mesh, compiled = make_mesh(fsdp=2), []
    # No two have one shape, so a program for each array would be compiled for each.
    arrays = {str(size): np.ones((2, size), np.float32) for size in range(1, 41)}
    variables = put(arrays, NamedSharding(mesh, PartitionSpec("fsdp")))
    predictor = Predictor(SimpleNamespace(apply=encode), None, None, mesh, 4, None)
    jax.monitoring.register_event_duration_secs_listener(lambda e, *_, **__: compiled.append(e))
    for _ in range(2):
        contexts, _ = predictor.encode(variables, np.arange(4, dtype=np.float32))
        np.testing.assert_array_equal(contexts, np.arange(4) * 40 * 41)
    assert compiled.count("/jax/core/compile/backend_compile_duration") == 2  # Gather and encode.


if __name__ == "__main__":
    main()
