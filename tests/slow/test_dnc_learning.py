"""The DNC learns tasks that only its memory can solve."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from capera_jax.models.dnc.model import DncEncoder, Lanes

BATCH = 32


def accuracy_after_training(model, make_batch, steps):
    """Trains on fresh batches of inputs and bits, then scores bits that it has not seen."""
    rng = np.random.default_rng(0)
    params = jax.jit(model.init)(jax.random.key(0), make_batch(rng)[0])
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(5e-3))

    @jax.jit
    def step(params, state, inputs, bits):
        def loss(params):
            logits = model.apply(params, inputs)[0].reshape(bits.shape)
            right = jnp.mean((logits > 0) == bits)
            return optax.sigmoid_binary_cross_entropy(logits, bits).mean(), right

        gradients, right = jax.grad(loss, has_aux=True)(params)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), state, right

    state, scores = optimizer.init(params), []
    for _ in range(steps):
        params, state, right = step(params, state, *make_batch(rng))
        scores.append(float(right))
    return np.mean(scores[-20:])


def lanes(features, event_starts, ends):
    """One video for each lane, all with the same events."""
    time = np.tile(np.arange(features.shape[1]), (BATCH, 1))
    starts = np.isin(time, event_starts)
    return Lanes(features, time == 0, starts, time >= 0, time, np.tile(ends, (BATCH, 1)))


def test_learns_the_copy_task():
    """The recall is an event of its own, so the controller has forgotten the sequence."""
    length, width = 5, 4

    def make_batch(rng):
        bits = rng.integers(2, size=(BATCH, length, width))
        features = np.zeros((BATCH, 2 * length, width + 1), np.float32)
        features[:, :length, :width] = 2 * bits - 1
        features[:, length:, width] = 1
        return lanes(features, [0, length], np.arange(length, 2 * length)), bits

    model = DncEncoder(
        controller=32, slots=16, slot_width=8, read_heads=1, width=width, cross_gradients=True
    )
    assert accuracy_after_training(model, make_batch, 600) > 0.98


def test_learns_what_repeats_with_no_gradient_between_events():
    """Each event shows one of four things. The bits say which, and if the last showed it too."""
    events, length, things = 4, 6, 4

    def make_batch(rng):
        shift = rng.integers(1, things, (BATCH, events)) * rng.integers(2, size=(BATCH, events))
        shown = np.eye(things)[(rng.integers(things, size=(BATCH, 1)) + shift.cumsum(1)) % things]
        features = np.repeat(shown, length, 1) + rng.normal(
            0, 0.1, (BATCH, events * length, things)
        )
        starts = np.arange(events) * length
        bits = np.concatenate([shown, shift[..., None] == 0], -1)[:, 1:]
        return lanes(features.astype(np.float32), starts, starts[1:] + length - 1), bits

    model = DncEncoder(controller=32, slots=32, slot_width=16, read_heads=2, width=things + 1)
    assert accuracy_after_training(model, make_batch, 300) > 0.99  # Guessing repeats gives 0.9.
