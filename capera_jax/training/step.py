"""The optimizer, and the one training step that every model takes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from capera_jax.models.caption_model import Batch
from capera_jax.nn.array_types import Array, Float, Int, PRNGKeyArray
from capera_jax.nn.variables import TrainState, Variables
from capera_jax.parallel.fsdp import gathered_on_read

# For one part of a batch: the loss, summed over tokens, and more to log, summed over events.
Sums = tuple[Float[Array, ""], dict[str, Array]]
Objective = Callable[[nn.Module, Variables, Batch, PRNGKeyArray], Sums]
Step = Callable[[TrainState, Batch], tuple[TrainState, dict[str, Array]]]


def cross_entropy(model: nn.Module, variables: Variables, batch: Batch, key: PRNGKeyArray) -> Sums:
    """Returns the summed loss of the tokens (Bashmal et al., Eq. 14; Kim et al., Eqs. 12, 15)."""
    return -jnp.sum(jnp.asarray(model.apply(variables, batch.inputs, batch.captions, key))), {}


@dataclass(frozen=True)
class Recipe:
    """Adam, with an optional warm-up, cosine decay, weight decay and clipping."""

    steps: int
    learning_rate: float
    backbone_learning_rate: float = 0.0
    warmup_steps: int = 0
    cosine: bool = False
    weight_decay: float = 0.0
    clip_norm: float = 0.0

    def schedule(self, step: Int[Array, ""]) -> Float[Array, ""]:
        """Returns the learning rate at a step."""
        warmup = jnp.minimum((step + 1) / max(self.warmup_steps, 1), 1)
        decay = optax.cosine_decay_schedule(1.0, self.steps)(step) if self.cosine else 1
        return self.learning_rate * warmup * decay

    def optimizer(self) -> optax.GradientTransformation:
        """Returns AdamW, which decays only matrices and gives the backbone its own rate."""

        def named(*names: str) -> Callable[[Any], Any]:
            """Masks the parameters that have a name in their path which ends in one of these."""
            return lambda params: jax.tree.map_with_path(
                lambda path, _: any(str(getattr(part, "key", "")).endswith(names) for part in path),
                params,
            )

        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity(),
            optax.adamw(
                self.schedule,
                weight_decay=self.weight_decay,
                mask=named("kernel", "recurrent", "table"),
            ),
            optax.masked(
                optax.scale(self.backbone_learning_rate / self.learning_rate), named("backbone")
            ),
        )


@dataclass(frozen=True)
class Stage:
    """A stretch of steps with one recipe and one objective."""

    name: str
    first: int  # The step that it counts on from, even if the stage before stopped early.
    recipe: Recipe
    objective: Objective = cross_entropy

    @property
    def last(self) -> int:
        """The number of the stage's last step."""
        return self.first + self.recipe.steps


def make_step(
    model: nn.Module,
    optimizer: optax.GradientTransformation,
    seed: int,
    state_shardings: Any = None,
    objective: Objective = cross_entropy,
) -> Step:
    """Returns the jitted update, to which the old state is donated.

    Its loss is the mean over a batch's tokens, plus any localiser's mean over the true events.
    """

    def step(state: TrainState, batch: Batch) -> tuple[TrainState, dict[str, Array]]:
        key = jax.random.fold_in(jax.random.key(seed), state.step)
        params = state.variables["params"]
        tokens = (batch.captions.slots >= 0).sum()

        @partial(jax.value_and_grad, has_aux=True)
        def loss_and_gradients(params: Any, part: Batch) -> Sums:
            variables = state.variables | {"params": params}
            if state_shardings:
                variables = gathered_on_read(variables, state_shardings.variables)
            loss, others = objective(model, variables, part, key)
            measured = {"loss": loss / tokens}
            measured |= optax.tree.scale(1 / batch.captions.count_events(), others)
            if batch.timelines:
                missed: Any = model.apply(variables, part.timelines, key, method="localiser_loss")
                measured["localiser_loss"] = missed / batch.timelines.real_events.sum()
            return measured["loss"] + measured.get("localiser_loss", 0), measured

        def accumulate(total: Any, part: Batch) -> tuple[Any, None]:
            return optax.tree.add(total, loss_and_gradients(params, part)), None

        first = jax.tree.map(lambda array: array[0], batch)
        if len(batch.captions.tokens) == 1:
            (_, measured), gradients = loss_and_gradients(params, first)
        else:
            zero = optax.tree.zeros_like(jax.eval_shape(loss_and_gradients, params, first))
            ((_, measured), gradients), _ = jax.lax.scan(accumulate, zero, batch)

        updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
        variables = state.variables | {"params": optax.apply_updates(params, updates)}
        measured |= {"gradient_norm": optax.tree.norm(gradients)}
        return TrainState(state.step + 1, variables, optimizer_state), measured

    return jax.jit(step, donate_argnums=0, out_shardings=(state_shardings, None))
