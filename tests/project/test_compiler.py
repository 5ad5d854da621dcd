"""The installed JAX is free of the faults for which pyproject.toml excludes a version."""

import subprocess
import sys

from tests.support.commands import ROOT

# jaxlib 0.10.2 is wrong on the last rows (jax-ml/jax#39103). The test suite's own compiler flags
# would hide that, so it runs in a process without them.
SQUARED_LENGTHS = """
import jax, numpy as np
points = np.random.default_rng(0).integers(-9, 9, (40_001, 3)).astype(np.float32)
turn = np.float32([[0, 1, 0], [0, 0, 1], [1, 0, 0]])
length = lambda point: jax.numpy.square(jax.numpy.dot(turn, point)).sum()
lengths = jax.jit(jax.vmap(length))(points)
np.testing.assert_array_equal(lengths, np.square(points).sum(axis=1))
"""


def test_a_sum_after_a_vmapped_product_is_right():
    command = [sys.executable, "-c", SQUARED_LENGTHS]
    subprocess.run(command, cwd=ROOT, env={"JAX_PLATFORMS": "cpu"}, check=True)
