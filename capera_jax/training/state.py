"""Works out the training state's shapes on the mesh, and creates its first values."""

from dataclasses import dataclass
from functools import cached_property

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import traverse_util
from jax.sharding import Mesh

from capera_jax.models.caption_model import Batch
from capera_jax.nn.variables import TrainState, Variables
from capera_jax.parallel.sharding import place, put, shardings, warn_of_misfits


@dataclass(frozen=True)
class Initialiser:
    """Creates a model's training state, already sharded."""

    model: nn.Module
    batch: Batch
    optimizer: optax.GradientTransformation
    seed: int
    mesh: Mesh

    def _random(self) -> Variables:
        batch = jax.tree.map(jnp.asarray, self.batch)
        return dict(self.model.init(jax.random.key(self.seed), *batch, method="all_parts"))

    def _state(self, variables: Variables) -> TrainState:
        return TrainState(jnp.int32(0), variables, self.optimizer.init(variables["params"]))

    @cached_property
    def abstract(self) -> TrainState:
        """The state's shapes and shardings. Adam's moments are sharded like their parameters."""
        named = jax.eval_shape(lambda: self._state(self._random()))
        warn_of_misfits(named.variables, self.mesh)
        return place(named, self.mesh)

    def __call__(self, imported: Variables) -> TrainState:
        """Returns a state whose variables are random, except for those in `imported`."""
        wanted = traverse_util.flatten_dict(shardings(self.abstract.variables))
        given = traverse_util.flatten_dict(imported)
        given = {path: jax.tree.map(put, x, wanted[path]) for path, x in given.items()}

        def create(given: dict[tuple[str, ...], jax.Array]) -> TrainState:
            drawn = traverse_util.flatten_dict(nn.unbox(self._random()))
            return self._state(traverse_util.unflatten_dict(drawn | given))

        return jax.jit(create, donate_argnums=0, out_shardings=shardings(self.abstract))(given)
