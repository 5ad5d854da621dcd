"""Says how many events to expect on each span of a video.

Every pair of boundaries is a span with a Poisson rate. So events may overlap and be any number, and
the loss needs no matching.
"""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from capera_jax.models.clips import Centre
from capera_jax.models.decoder import subkey
from capera_jax.nn.array_types import Array, Bool, Float, Int, PRNGKeyArray
from capera_jax.nn.dropout import dropout
from capera_jax.nn.layers import NEVER
from capera_jax.nn.linear import Linear
from capera_jax.nn.precision import einsum_float32

LAGS = (-8, -4, -2, -1, 1, 2, 4, 8)  # Each cell is told how much it resembles these neighbours.
RANK = 8  # Of the term that says whether a start and an end belong together.
DRAWS = 8  # Of dropout, at inference.

Cells = Float[Array, "videos cells width"]
BySpan = Float[Array, "videos cells+1 cells+1"]  # By the boundaries at its start and its end.


class Timelines(NamedTuple):
    """Whole videos, each cut into equal cells of time. Boundary `i` is at the start of cell `i`."""

    features: Cells
    cells: Int[Array, " videos"]  # The rest are padding.
    seconds: Float[Array, " videos"]  # In a cell.
    events: Int[Array, "videos events 2"]  # The true boundaries; (0, 0) in unused places.
    ids: Int[Array, " videos"]  # Place in the whole batch, for dropout.

    @property
    def real_cells(self) -> Bool[Array, "videos cells"]:
        return jnp.arange(self.features.shape[1]) < self.cells[:, None]

    @property
    def real_events(self) -> Bool[Array, "videos events"]:
        return self.events[..., 1] > 0


def shifted(x: Cells, lag: int) -> Cells:
    """What lies `lag` cells later, and zeros beyond the ends."""
    padded = jnp.pad(x, ((0, 0), (abs(lag), abs(lag)), (0, 0)))
    return padded[:, abs(lag) + lag :][:, : x.shape[1]]


def clues(features: Cells, timelines: Timelines) -> Cells:
    """What holds whatever the features mean: a cell's length, its place, and where they change."""
    unit = features * jax.lax.rsqrt(jnp.sum(features**2, axis=-1, keepdims=True) + 1e-6)
    cosines = [2 * jnp.sum(unit * shifted(unit, lag), axis=-1) for lag in LAGS]
    place = (jnp.arange(features.shape[1]) + 0.5) / jnp.maximum(timelines.cells, 1)[:, None]
    length = jnp.broadcast_to(jnp.log(timelines.seconds)[:, None], place.shape)
    return jnp.stack([length, 2 * place - 1, *cosines], axis=-1)


def log_rates(boundaries: Float[Array, "videos cells+1 7+2*RANK"], timelines: Timelines) -> BySpan:
    """Joins what each boundary says for itself. The offsets start a model at a few events."""
    terms, keys = boundaries[..., :7].astype(jnp.float32), boundaries[..., 7:]
    starts, ends = terms[:, :, None, :3], terms[:, None, :, 3:6]
    level, slope, curve = jnp.moveaxis(starts + ends, -1, 0)
    places = jnp.arange(boundaries.shape[1])
    cells = places - places[:, None]
    length = jnp.log(jnp.maximum(cells, 1) * timelines.seconds[:, None, None]) - 2

    breaks = nn.softplus(terms[..., 6] - 3)  # What it costs an event to run across a boundary.
    passed = jnp.cumsum(breaks, axis=1)
    crossed = (passed - breaks)[:, None, :] - passed[:, :, None]
    together = einsum_float32("vir,vjr->vij", keys[..., :RANK], keys[..., RANK:]) * RANK**-0.5

    count = timelines.cells[:, None, None]
    rates = level + slope * length + (curve - 1) * length**2 / 4 - crossed + together
    rates -= jnp.log(jnp.maximum(count, 1)) + 2
    return jnp.where((cells > 0) & (places <= count), rates, NEVER)


def poisson_loss(rates: BySpan, timelines: Timelines) -> Float[Array, ""]:
    """The negative log-likelihood of the true events, given the logarithms of the rates."""
    of_events = jax.vmap(lambda own, events: own[*events.T])(rates, timelines.events)
    return jnp.exp(rates).sum() - jnp.where(timelines.real_events, of_events, 0).sum()


class Localiser(nn.Module):
    """Dilated convolutions over the cells, each layer reaching twice as far as the last."""

    width: int = 64
    layers: int = 5
    dropout: float = 0.3
    feature_dropout: float = 0.5
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, timelines: Timelines, key: PRNGKeyArray | None = None) -> BySpan:
        """The logarithm of each span's rate."""
        self.variable("constants", "longest", jnp.ones, ())  # Training video, in seconds.
        real, cells = timelines.real_cells[..., None], timelines.features.shape[1]
        ids = timelines.ids[:, None] * cells + jnp.arange(cells)
        init = nn.initializers.lecun_normal()
        linear = partial(Linear, self.width, dtype=self.dtype, kernel_init=init)
        up, down = partial(linear, ("embed", "mlp")), partial(linear, ("mlp", "embed"))

        features = real * Centre(name="centre")(timelines.features)
        x = up(name="features")(dropout(features, self.feature_dropout, subkey(key, 0), ids))
        x += up(name="clues")(clues(features, timelines))
        for layer in range(self.layers):
            y, reach = real * nn.LayerNorm(dtype=self.dtype)(x), min(2**layer, cells)
            y = jnp.concatenate([shifted(y, -reach), y, shifted(y, reach)], axis=-1)
            y = down(name=f"mix{layer}")(nn.relu(up(name=f"convolution{layer}")(y)))
            x += dropout(y, self.dropout, subkey(key, 1 + layer), ids)

        x = jnp.pad(real * nn.LayerNorm(dtype=self.dtype)(x), ((0, 0), (1, 1), (0, 0)))
        both_sides = nn.relu(up(name="sides")(jnp.concatenate([x[:, :-1], x[:, 1:]], axis=-1)))
        boundaries = Linear(7 + 2 * RANK, ("mlp", None), self.dtype, name="boundaries")(both_sides)
        return log_rates(boundaries, timelines)

    def rates(self, timelines: Timelines) -> BySpan:
        """Their mean under dropout. Without it they would sum to too many events."""
        keys = jax.random.split(jax.random.key(0), DRAWS)
        draw = nn.scan(
            lambda module, total, key: (total + jnp.exp(module(timelines, key)), None),
            variable_broadcast=True,
        )
        videos, cells, _ = timelines.features.shape
        total, _ = draw(self, jnp.zeros((videos, cells + 1, cells + 1)), keys)
        return total / DRAWS
