from contextlib import nullcontext
from functools import cache, partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from capera_jax.models.dnc import model as dnc
from capera_jax.models.dnc import recurrence, static_unroll
from capera_jax.models.dnc.model import DncEncoder, Lanes
from tests.support import accelerators, reference_dnc

FEATURES, LANES, TIME, EVENTS = 3, 2, 46, 5
MODEL = DncEncoder(controller=6, slots=7, slot_width=4, read_heads=2, width=5, chunk=8)
CROSSING = MODEL.clone(cross_gradients=True, dropout=0.0)
KEY = jax.random.key(1)
# These tests spend their time compiling.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
on_a_gpu = partial(accelerators.pretend, "cuda")


def video(seed, *lengths):
    """Returns a video's events, each as its features and its steps' ids."""
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=(n, FEATURES)), rng.integers(2**30, size=n)) for n in lengths]


A, B, C = video(0, 9, 1, 12), video(1, 17, 7), video(2, 5, 6)


def pack(*lanes):
    """Lays out lists of videos in one fixed shape, with rubbish in the padding."""
    features = np.full((LANES, TIME, FEATURES), np.nan, np.float32)
    video_start, event_start, valid = np.zeros((3, LANES, TIME), bool)
    ids, ends = np.zeros((LANES, TIME), np.int32), np.zeros((LANES, EVENTS), np.int32)
    for lane, videos in enumerate(lanes):
        t = count = 0
        for events in videos:
            video_start[lane, t] = True
            for rows, row_ids in events:
                span = lane, slice(t, t + len(rows))
                features[span], ids[span], valid[span] = rows, row_ids, True
                event_start[lane, t] = True
                t += len(rows)
                ends[lane, count] = t - 1
                count += 1
    return Lanes(features, video_start, event_start, valid, ids, ends)


def only(lane, *events):
    """Returns weights for the loss, which pick some events of one lane."""
    weights = np.zeros((LANES, EVENTS), np.float32)
    weights[lane, list(events)] = 1
    return weights


@pytest.fixture(scope="module")
def params():
    """These are larger than initial values and have no zeros, so that every term matters."""
    shapes = nn.unbox(jax.eval_shape(MODEL.init, KEY, pack()))["params"]
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: rng.normal(0, 0.7, x.shape).astype(np.float32), shapes)


def apply(model, params, inputs, carry=None, key=None):
    outputs, carry = model.apply({"params": params}, inputs, carry, key)
    return outputs.reshape(*inputs.ends.shape, model.width), carry


encode = jit(apply, static_argnums=0)


def loss(model, params, features, carry, inputs, weights):
    outputs, carry = apply(model, params, inputs._replace(features=features), carry, KEY)
    return jnp.sum(jnp.sin(outputs) * weights[..., None])


@cache
def compiled_gradients(model):
    return jit(jax.value_and_grad(partial(loss, model), (0, 1, 2)))


def gradients(model, params, inputs, weights, carry=None):
    """Returns the loss with dropout, and its gradients for the parameters, features and carry."""
    carry = model.initial_carry(LANES) if carry is None else carry
    return compiled_gradients(model)(params, inputs.features, carry, inputs, weights)


def assert_close(ours, theirs, atol=2e-5):
    close = partial(np.testing.assert_allclose, rtol=1e-4, atol=atol, equal_nan=False)
    jax.tree.map(close, ours, theirs)


def in_order(matrix, usage, precedence, links, write, read, reads):
    """Sorts a memory's slots, since rounding decides which unused slot is written first."""
    o = np.argsort(precedence)
    return matrix[o], usage[o], precedence[o], links[o][:, o], write[o], read[:, o], reads


@pytest.mark.parametrize("fields", [{}, {"context": False}, {"normalise_reads": True}], ids=str)
def test_packed_videos_follow_the_equations(params, fields):
    model = MODEL.clone(**fields)
    outputs, carry = encode(model, params, pack([A, B], [C]))
    for events, lane, places in [(A, 0, [0, 1, 2]), (B, 0, [3, 4]), (C, 1, [0, 1])]:
        expected, state = reference_dnc.encode(model, params, [rows for rows, _ in events])
        assert_close(outputs[lane, np.array(places)], expected)
        if events is not A:
            assert_close(in_order(*(x[lane] for x in carry.memory)), in_order(*state))


def test_only_with_context_does_an_event_depend_on_the_one_before(params):
    def change(model):
        first, second = (encode(model, params, pack([[e, C[1]]]))[0][0, 1] for e in (A[0], B[0]))
        return np.abs(first - second).max()

    assert change(MODEL) > 0.01
    assert change(MODEL.clone(context=False)) == 0


def test_streaming_equals_one_call(params):
    whole = pack([A, B], [C])
    expected, expected_carry = encode(MODEL, params, whole)
    carry, outputs = MODEL.initial_carry(LANES), np.zeros_like(expected)
    for start, stop in [(0, 4), (4, 9), (9, 9), (9, 30), (30, 46)]:
        here = (start <= whole.ends) & (whole.ends < stop) & (whole.ends > 0)
        part = Lanes(*(np.roll(x, -start, 1) for x in whole[:5]), (whole.ends - start) * here)
        part = part._replace(valid=part.valid & (np.arange(TIME) < stop - start))
        vectors, carry = encode(MODEL, params, part, carry)
        outputs[here] = vectors[here]
    assert_close(outputs[whole.ends > 0], expected[whole.ends > 0])
    assert_close(carry, expected_carry)


def test_packed_video_has_the_loss_and_gradients_it_has_alone(params):
    value, (d_params, d_features, _) = gradients(MODEL, params, pack([C], [A, B]), only(1, 3, 4))
    alone, (expected, alone_features, _) = gradients(MODEL, params, pack([B]), only(0, 0, 1))
    assert_close((value, d_params), (alone, expected))
    assert_close(d_features[1, 22:], alone_features[0, :24])
    assert not d_features[0].any() and not d_features[1, :22].any()


def test_dropout_follows_the_ids(params):
    inputs = pack([A])
    values = [
        gradients(MODEL, params, inputs._replace(ids=inputs.ids + shift), only(0, 2))[0]
        for shift in (0, 0, 1)
    ]
    assert values[0] == values[1] != values[2]


def test_gradients_cross_an_event_start_only_on_request(params):
    def reached(model):
        _, (_, d_features, _) = gradients(model, params, pack([C, A]), only(0, 4))
        return np.flatnonzero(d_features[0].any(-1)).tolist()

    assert reached(MODEL) == list(range(21, 33))
    assert reached(CROSSING) == list(range(11, 33))


@pytest.mark.parametrize("device", [nullcontext, on_a_gpu], ids=["cpu", "accelerator"])
@pytest.mark.parametrize("normalise_reads", [False, True])
def test_gradients_match_finite_differences_of_the_equations(params, device, normalise_reads):
    model = CROSSING.clone(normalise_reads=normalise_reads)
    with device():
        _, (d_params, _, _) = gradients(model, params, pack([A]), only(0, 0, 1, 2))

    def moved(name, step):
        outputs, _ = reference_dnc.encode(
            model, params | {name: params[name] + step}, [rows for rows, _ in A]
        )
        return np.sin(outputs).sum()

    rng = np.random.default_rng(0)
    for name, gradient in d_params.items():
        direction = rng.normal(size=gradient.shape)
        slope = (moved(name, 1e-7 * direction) - moved(name, -1e-7 * direction)) / 2e-7
        assert np.vdot(gradient, direction) == pytest.approx(slope, rel=1e-3), name


@pytest.mark.parametrize("device", [nullcontext, on_a_gpu], ids=["cpu", "accelerator"])
def test_gradients_are_finite_from_the_all_zero_state(params, device):
    inputs = pack([A])
    inputs = inputs._replace(features=np.zeros_like(inputs.features))
    zeros = jax.tree.map(np.zeros_like, params)
    with device():
        _, result = gradients(CROSSING.clone(normalise_reads=True), zeros, inputs, only(0, 0, 1, 2))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(result))


def plain_scan(model, weights, kernels, state, data):
    def step(state, inputs):
        return recurrence.advance(model, kernels, state, *inputs, {})[0]

    fed = model.feed(weights, data.features, data.flags)
    return jax.lax.scan(step, state, jax.tree.map(lambda x: x.swapaxes(0, 1), fed))


def test_chunked_backward_pass_equals_autodiff_of_a_plain_scan(params, monkeypatch):
    _, carry = encode(MODEL, params, pack([C], [B]))
    inputs = pack([A, B], [C])
    inputs.video_start[:, 0] = inputs.event_start[:, 0] = False  # Both lanes go on from `carry`.
    weights = only(0, 0, 1, 2, 3, 4) + only(1, 0, 1)
    ours = gradients(MODEL, params, inputs, weights, carry)
    monkeypatch.setattr(dnc, "unroll", plain_scan)
    plain = compiled_gradients.__wrapped__(MODEL)(params, inputs.features, carry, inputs, weights)
    assert_close(ours, plain, atol=1e-4)
    assert all(x.any() for x in jax.tree.leaves(ours))


@pytest.fixture(scope="module", params=[8, None], ids=["replayed", "kept"])
def static_gradients(request, params):
    model = MODEL.clone(chunk=request.param)

    def run(params, carry, inputs, weights):
        differentiated = jax.value_and_grad(partial(loss, model), (0, 1, 2))
        last = apply(model, params, inputs, carry)[1]
        return differentiated(params, inputs.features, carry, inputs, weights), last

    with on_a_gpu():
        traced = jit(run).trace(params, MODEL.initial_carry(LANES), pack(), only(0))
    assert "while[" not in str(traced.jaxpr)
    return traced.lower().compile()


@pytest.mark.parametrize("lanes", [([A, B], [C]), ([C], [])], ids=["full", "mostly padding"])
def test_an_accelerators_static_loops_give_what_the_cpus_do(params, lanes, static_gradients):
    _, carry = encode(MODEL, params, pack([C], [B]))
    inputs, weights = pack(*lanes), only(0, 0, 1, 4) + only(1, 1)
    inputs.video_start[:, 0] = False
    found, last = static_gradients(params, carry, inputs, weights)
    assert_close(found, gradients(MODEL, params, inputs, weights, carry))
    assert_close(last, encode(MODEL, params, inputs, carry)[1])


def test_an_accelerator_does_not_copy_the_kernels_for_each_step(params):
    with on_a_gpu():
        traced = compiled_gradients(MODEL).trace(
            params, pack().features, MODEL.initial_carry(LANES), pack(), only(0)
        )
    rows, columns = params["gates_kernel"].shape
    assert f"f32[{rows},{columns}]" in str(traced.jaxpr)
    assert f"f32[{MODEL.chunk},{rows},{columns}]" not in str(traced.jaxpr)


def test_an_accelerator_replays_only_the_states_that_exceed_the_budget():
    def chunk(lanes, time):
        state = jax.eval_shape(partial(DncEncoder().initial_carry, lanes))
        return static_unroll.chunk_that_fits(state, time)

    # At the paper's sizes a lane's state is 337,920 bytes, so 1 GiB holds 3,177 of them.
    assert (chunk(1, 3177), chunk(1, 3178)) == (3177, 56)
    assert (chunk(16, 198), chunk(16, 199)) == (198, 14)


def test_the_cpu_takes_no_step_past_the_longest_lane(params):
    taken = []

    class Counting(DncEncoder):
        @nn.nowrap
        def step(self, tape, old, inputs):
            jax.debug.callback(lambda: taken.append(1))
            return super().step(tape, old, inputs)

    jax.block_until_ready(encode(Counting(6, 7, 4, 2, 5, chunk=8), params, pack([C])))
    jax.effects_barrier()
    assert len(taken) == 11


def test_dropout_keeps_what_it_kept_in_released_runs(params):
    weights = only(0, 0, 1, 2, 3, 4) + only(1, 0, 1)
    value, (d_params, _, _) = gradients(MODEL, params, pack([A, B], [C]), weights)
    squares = sum((x**2).sum() for x in jax.tree.leaves(d_params))
    assert (value, squares) == pytest.approx((1.732708, 349.681), rel=1e-4)  # From version 0.1.0.


def test_state_stays_float32_under_bfloat16(params):
    inputs = pack([C])
    outputs, carry = encode(MODEL.clone(dtype=jnp.bfloat16), params, inputs)
    assert outputs.dtype == jnp.bfloat16
    assert {x.dtype for x in jax.tree.leaves(carry)} == {np.dtype(np.float32)}
    assert_close(outputs.astype(np.float32), encode(MODEL, params, inputs)[0], atol=0.1)
