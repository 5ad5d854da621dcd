"""Fully sharded data parallelism: weights are stored in pieces, and gathered where they are read.

Each weight goes into a box that Flax opens when a module reads it. So a scanned stack gathers
one layer at a time, a rematerialised layer is gathered again in the backward pass, and no model
needs code for it. Left to choose, the compiler would move the activations to the weights instead,
which is far more traffic.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Self

import flax.linen as nn
import jax
from jax.lax import with_sharding_constraint
from jax.sharding import NamedSharding, PartitionSpec

if TYPE_CHECKING:  # The models must run without jaxtyping.
    from jaxtyping import Array, PyTree, Shaped

    Weight = Shaped[Array, "..."]


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def gather(weight: Weight, stored: NamedSharding) -> Weight:
    """Gathers a weight along the fsdp axis. Its gradient is scattered again."""
    whole = PartitionSpec(*[None if axis == "fsdp" else axis for axis in stored.spec])
    # Without this first constraint, the compiler may gather a whole stack before its scan.
    weight = with_sharding_constraint(weight, stored)
    return with_sharding_constraint(weight, NamedSharding(stored.mesh, whole))


gather.defvjp(
    lambda weight, stored: (gather(weight, stored), None),
    lambda stored, _, gradient: (with_sharding_constraint(gradient, stored),),
)


class ShardedWeight(nn.Partitioned):
    """A weight that is gathered when it is unboxed. Its `names` are the axes of its `mesh`."""

    def unbox(self, apply_constraint: bool = True) -> Weight:
        """Returns the weight, gathered along the fsdp axis."""
        assert self.mesh is not None
        return gather(self.value, NamedSharding(self.mesh, self.get_partition_spec()))

    def add_axis(self, index: int, params: Any) -> Self:
        """Restores the layer axis after `nn.scan`. No stack is sharded along its layers."""
        return self.replace(names=(*self.names[:index], None, *self.names[index:]))

    def remove_axis(self, index: int, params: Any) -> Self:
        """Drops the layer axis, when `nn.scan` takes one layer from a stack."""
        return self.replace(names=(*self.names[:index], *self.names[index + 1 :]))


def gathered_on_read(variables: PyTree, stored: PyTree) -> PyTree:
    """Boxes the variables that are sharded along fsdp. `stored` holds their shardings.

    `nn.unbox` gathers them all at once, for a loop that would otherwise gather at every turn.
    """

    def box(weight: Weight, sharding: Any) -> Weight | ShardedWeight:
        is_sharded = "fsdp" in sharding.spec and sharding.mesh.shape["fsdp"] > 1
        return ShardedWeight(weight, tuple(sharding.spec), sharding.mesh) if is_sharded else weight

    return jax.tree.map(box, variables, stored)


def gathered_after_cast(weight: Weight) -> Weight:
    """Makes the gather of a weight follow its cast to bfloat16, which halves the traffic.

    XLA moves a cast ahead of a gather only if the cast has one user. In the backward pass it has
    two products, so a barrier is put between them and the cast.
    """
    is_gathered = jax.typeof(weight).sharding.mesh.shape.get("fsdp", 1) > 1
    return jax.lax.optimization_barrier(weight) if is_gathered else weight
