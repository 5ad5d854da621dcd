"""Predicts how many events to expect on each span of a video.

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
RANK = 8  # A term of this rank says whether a start and an end belong together.
DRAWS = 8  # Inference averages this many draws of dropout.

Cells = Float[Array, "videos cells width"]
BySpan = Float[Array, "videos cells+1 cells+1"]  # The axes are a span's start and its end.


class Timelines(NamedTuple):
    """Holds whole videos, cut into equal cells of time. Boundary `i` is where cell `i` starts."""

    features: Cells
    cells: Int[Array, " videos"]  # A video has this many, and the rest are padding.
    seconds: Float[Array, " videos"]  # Each cell lasts this long.
    events: Int[Array, "videos events 2"]  # These are true boundaries, or (0, 0) if unused.
    ids: Int[Array, " videos"]  # Dropout uses this place in the whole batch.

    @property
    def real_cells(self) -> Bool[Array, "videos cells"]:
        """Whether each cell is part of its video, and not padding."""
        return jnp.arange(self.features.shape[1]) < self.cells[:, None]

    @property
    def real_events(self) -> Bool[Array, "videos events"]:
        """Whether each place holds an event, and not padding."""
        return self.events[..., 1] > 0


def shifted(x: Cells, lag: int) -> Cells:
    """Returns what lies `lag` cells later, with zeros beyond the ends."""
    padded = jnp.pad(x, ((0, 0), (abs(lag), abs(lag)), (0, 0)))
    return padded[:, abs(lag) + lag :][:, : x.shape[1]]


def clues(features: Cells, timelines: Timelines) -> Cells:
    """Returns each cell's length, its place, and its similarity to its neighbours."""
    unit = features * jax.lax.rsqrt(jnp.sum(features**2, axis=-1, keepdims=True) + 1e-6)
    cosines = [2 * jnp.sum(unit * shifted(unit, lag), axis=-1) for lag in LAGS]
    place = (jnp.arange(features.shape[1]) + 0.5) / jnp.maximum(timelines.cells, 1)[:, None]
    length = jnp.broadcast_to(jnp.log(timelines.seconds)[:, None], place.shape)
    return jnp.stack([length, 2 * place - 1, *cosines], axis=-1)


def log_rates(boundaries: Float[Array, "videos cells+1 7+2*RANK"], timelines: Timelines) -> BySpan:
    """Combines two boundaries' terms into a span's log rate. Offsets start it at a few events."""
    terms, keys = boundaries[..., :7].astype(jnp.float32), boundaries[..., 7:]
    starts, ends = terms[:, :, None, :3], terms[:, None, :, 3:6]
    level, slope, curve = jnp.moveaxis(starts + ends, -1, 0)
    places = jnp.arange(boundaries.shape[1])
    cells = places - places[:, None]
    length = jnp.log(jnp.maximum(cells, 1) * timelines.seconds[:, None, None]) - 2

    breaks = nn.softplus(terms[..., 6] - 3)  # An event pays this to run across a boundary.
    passed = jnp.cumsum(breaks, axis=1)
    crossed = (passed - breaks)[:, None, :] - passed[:, :, None]
    together = einsum_float32("vir,vjr->vij", keys[..., :RANK], keys[..., RANK:]) * RANK**-0.5

    count = timelines.cells[:, None, None]
    rates = level + slope * length + (curve - 1) * length**2 / 4 - crossed + together
    rates -= jnp.log(jnp.maximum(count, 1)) + 2
    return jnp.where((cells > 0) & (places <= count), rates, NEVER)


def poisson_loss(rates: BySpan, timelines: Timelines) -> Float[Array, ""]:
    """Returns the negative log-likelihood of the true events, given the log rates."""
    of_events = jax.vmap(lambda own, events: own[*events.T])(rates, timelines.events)
    return jnp.exp(rates).sum() - jnp.where(timelines.real_events, of_events, 0).sum()


class Localiser(nn.Module):
    """Applies dilated convolutions to the cells. Each layer reaches twice as far as the last."""

    width: int = 64
    layers: int = 5
    dropout: float = 0.3
    feature_dropout: float = 0.5
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, timelines: Timelines, key: PRNGKeyArray | None = None) -> BySpan:
        """Returns the logarithm of each span's rate."""
        self.variable("constants", "longest", jnp.ones, ())  # The longest training video's seconds.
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
        """Returns the mean rates under dropout. Without it they would sum to too many events."""
        keys = jax.random.split(jax.random.key(0), DRAWS)
        draw = nn.scan(
            lambda module, total, key: (total + jnp.exp(module(timelines, key)), None),
            variable_broadcast=True,
        )
        videos, cells, _ = timelines.features.shape
        total, _ = draw(self, jnp.zeros((videos, cells + 1, cells + 1)), keys)
        return total / DRAWS
