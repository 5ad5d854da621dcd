import jax
import numpy as np

from capera_jax.data.packing import pack_captions
from tests.support.accelerators import pretend
from tests.support.tiny_models import contexts, forward, tiny_model

EVENTS = [[(0, 2, 3, 1), (0, 4, 1)], [(0, 5, 5, 2, 3, 1)]]


def test_an_accelerator_recomputes_the_gates_and_gets_the_cpus_gradients():
    model, variables = tiny_model("lstm")
    captions = pack_captions(EVENTS, range(2), (1, 2, 16))

    def loss(variables, contexts):
        return forward(model, variables, contexts, captions, jax.random.key(0)).sum()

    gradients = jax.jit(jax.grad(loss, (0, 1)))
    expected = gradients(variables, contexts(2))
    with pretend("cuda"):
        traced = gradients.trace(variables, contexts(2))
    assert "remat" in str(traced.jaxpr) or "checkpoint" in str(traced.jaxpr)
    found = traced.lower().compile()(variables, contexts(2))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)
