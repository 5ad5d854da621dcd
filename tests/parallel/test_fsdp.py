"""How modules read boxed weights. tests/compile shows what the compiler makes of them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh

from capera_jax.parallel.fsdp import gathered_on_read
from capera_jax.parallel.sharding import place, shardings

MESH = AbstractMesh((1, 2, 2), ("data", "fsdp", "tensor"))


class Tied(nn.Module):
    """Reads its table straight from the variables, as Flax's own examples do."""

    @nn.compact
    def __call__(self, tokens):
        init = nn.with_logical_partitioning(nn.initializers.normal(), ("vocab", "embed"))
        embed = nn.Embed(8, 4, embedding_init=init)
        x, table = embed(tokens), embed.variables["params"]["embedding"]
        return x @ (table.unbox() if isinstance(table, nn.Partitioned) else table).T


def test_a_module_that_opens_the_box_itself_gets_the_table_cut_only_for_tensor_parallelism():
    tokens = np.zeros(3, np.int32)
    variables = place(jax.eval_shape(Tied().init, jax.random.key(0), tokens), MESH)

    def logits(values):
        return jnp.sum(Tied().apply(gathered_on_read(values, shardings(variables)), tokens))

    def constraints(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive.name == "sharding_constraint":
                yield tuple(equation.params["sharding"].spec)
            for inner in equation.params.values():
                yield from constraints(inner) if hasattr(inner, "eqns") else ()

    stored, whole = ("tensor", "fsdp"), ("tensor", None)
    assert list(constraints(jax.make_jaxpr(logits)(variables))) == [stored, whole] * 2
