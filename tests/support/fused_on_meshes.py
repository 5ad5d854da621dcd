"""Fused attention on eight devices against plain attention on one, in a process of its own."""

import jax
import jax.numpy as jnp
import numpy as np

from capera_jax.nn.layers import attend
from capera_jax.parallel.sharding import make_mesh, replicated
from tests.support.accelerators import fusing_without_cudnn


def main():
    rng = np.random.default_rng(0)
    heads = rng.standard_normal((3, 4, 7, 2, 8), np.float32)
    visible = (rng.random((4, 1, 7, 7)) < 0.5) | np.eye(7, dtype=bool)

    def total(heads):
        return jnp.sin(attend(*heads, visible=visible)).sum()

    expected = jax.jit(jax.value_and_grad(total))(heads)
    # Rows and heads divide; then only the rows; then not the rows.
    for sizes in ((2, 2, 2), (2, 1, 4), (8, 1, 1)):
        placed = jax.device_put(heads, replicated(make_mesh(*sizes)))
        with fusing_without_cudnn():
            traced = jax.jit(jax.value_and_grad(total)).trace(placed)
        assert "shard_map" in str(traced.jaxpr)
        found = traced.lower().compile()(placed)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-5), found, expected)


if __name__ == "__main__":
    main()
