"""Times the forward and backward pass of the paper's DNC encoder against PyPI's `dnc`.

Both sides get the same random videos, with dropout on the features, random weights and a loss at
each video's end. We pack the videos into lanes, as training does. The peer takes them in batches,
with the batch size and LSTM kernel that are fastest in a trial at the start. The videos are
short because the peer holds every step's state, about 2 MB for each video and step.

The peer's work differs in two ways that it has no setting for. It applies an output layer as wide
as the features at every step, and it does not feed one step's reads to the next.
"""

import itertools
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks.peer import device, on_device
from benchmarks.timing import Work, race, seconds
from capera_jax.models.dnc.model import DncEncoder, Lanes

VIDEOS, STEPS, FEATURES = 128, 32, 4096
PER_LANE = 8
MODEL = DncEncoder()


def in_lanes(videos: np.ndarray) -> Lanes:
    """Packs the videos into lanes, with each video as one event."""
    count, steps, width = videos.shape
    ids = np.arange(count * steps).reshape(count // PER_LANE, -1)
    starts, ends = ids % steps == 0, np.tile(ids[0, steps - 1 :: steps], (len(ids), 1))
    features = videos.reshape(len(ids), -1, width)
    return jax.device_put(Lanes(features, starts, starts, np.ones_like(starts), ids, ends))


def make_ours(model: DncEncoder, videos: np.ndarray) -> Work:
    inputs, key = in_lanes(videos), jax.random.key(0)
    params = jax.jit(model.init)(key, inputs)

    @jax.jit
    @jax.value_and_grad
    def step(params: dict, inputs: Lanes, key: jax.Array) -> jax.Array:
        outputs, _ = model.apply(params, inputs, key=key)
        return (outputs**2).sum()

    return lambda: jax.block_until_ready(step(params, inputs, key))


def peer_pass(model: Any, videos: np.ndarray, batch: int, onednn: bool) -> Work:
    """Returns the peer's forward and backward pass over the videos, in batches of this size."""
    import torch

    batches = torch.from_numpy(videos).to(device()).split(batch)

    def work() -> None:
        torch.backends.mkldnn.enabled = onednn
        for features in batches:
            model.zero_grad()
            outputs, _ = model(torch.dropout(features, MODEL.dropout, train=True))
            outputs[:, -1].square().sum().backward()

    return on_device(work)


def run(
    ours: DncEncoder = MODEL, shape: tuple[int, int, int] = (VIDEOS, STEPS, FEATURES)
) -> dict[str, float]:
    videos = np.random.default_rng(0).random(shape, np.float32)
    (count, steps, width), chosen = shape, {}

    def make_peer() -> Work:
        import dnc

        model = dnc.DNC(
            width,
            ours.controller,
            num_hidden_layers=1,
            nr_cells=ours.slots,
            cell_size=ours.slot_width,
            read_heads=ours.read_heads,
            gpu_id=0 if device() == "cuda" else -1,
        ).to(device())

        def trial(setting: tuple[int, bool]) -> float:
            batch = setting[0]
            work = peer_pass(model, videos[:batch, : steps // 2], *setting)
            return min(seconds(work) for _ in range(2)) / batch

        # Below these batches, its fixed cost for each time step dominates.
        settings = itertools.product((count // 4, count // 2, count), (False, True))
        batch, onednn = min(settings, key=trial)
        chosen.update(peer_batch=batch, peer_onednn=int(onednn))
        return peer_pass(model, videos, batch, onednn)

    result = race(partial(make_ours, ours, videos), make_peer, rounds=5) | chosen
    return result | {
        "steps_per_second": count * steps / result["seconds"],
        "peer_steps_per_second": count * steps / result["peer_seconds"],
    }
