"""One step of `demo_dnc` on eight devices against one. A test runs it in a process of its own."""

from unittest import mock

import flax.linen as nn
import jax
import numpy as np

from capera_jax import families
from capera_jax.config.reading import read_settings
from capera_jax.data.packing import pack_captions
from capera_jax.models.dnc import static_unroll
from capera_jax.models.lanes import empty_lanes
from capera_jax.parallel.sharding import batch_sharding, make_mesh, place, shardings
from tests.support.accelerators import pretend

LANES, TIME = 8, 4


def main():
    settings = read_settings("demo_dnc", {"memory.dropout": 0.1, "decoder.dropout": 0.1})
    model, key, rng = (
        families.choose(settings).model(range(20)),
        jax.random.key(0),
        np.random.default_rng(0),
    )
    lanes = empty_lanes(LANES, TIME, 1, 64)
    lanes.features[:], lanes.valid[:] = rng.standard_normal(lanes.features.shape), True
    lanes.ids[:], lanes.ends[:] = np.arange(LANES * TIME).reshape(LANES, TIME), TIME - 1
    events = [[rng.integers(0, 20, 6).tolist()] for _ in range(LANES)]
    captions = pack_captions(events, range(LANES), (LANES, 1, 8))
    carry = jax.device_get(model.encoder.initial_carry(LANES))
    usage = rng.permuted(np.tile(np.linspace(0.05, 0.95, 16, dtype="f"), (LANES, 1)), axis=1)
    matrix = rng.standard_normal(carry.memory.matrix.shape, "f")
    carry = carry._replace(memory=carry.memory._replace(usage=usage, matrix=matrix))

    def loss(variables, lanes, carry, captions):
        def forward(model):
            return model.decoder(model.encoder(lanes, carry, key)[0], captions, key)

        return -model.apply(variables, method=forward).mean()

    named = jax.jit(model.init)(key, lanes, captions)
    variables = jax.device_get(nn.unbox(named))
    expected = jax.jit(jax.value_and_grad(loss))(variables, lanes, carry, captions)
    assert np.abs(expected[1]["params"]["encoder"]["interface_kernel"]).max() > 1e-4

    def check(*sizes):
        mesh = make_mesh(*sizes)
        found = jax.jit(jax.value_and_grad(loss))(
            jax.device_put(variables, shardings(place(named, mesh))),
            *jax.device_put((lanes, carry, captions), batch_sharding(mesh)),
        )
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-6, 1e-7), found, expected)

    for sizes in ((8, 1, 1), (1, 8, 1), (2, 2, 2)):
        check(*sizes)
    with pretend("tpu"):
        check(2, 2, 2)
        with mock.patch.object(static_unroll, "STATES_BUDGET", 0):  # The chunks are replayed.
            check(2, 2, 2)


if __name__ == "__main__":
    main()
