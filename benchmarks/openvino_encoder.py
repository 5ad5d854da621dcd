"""Races the frozen TimeSformer against OpenVINO, on the same random weights and random clips.

OpenVINO runs at its fastest precision whose tokens keep close to float32's, and we must keep as
close. `lossy` is its model all in int8.
"""

import statistics
import sys
from functools import partial

import numpy as np

from benchmarks.openvino_peer.graphs import Graph, cache_folder, random_timesformer
from benchmarks.openvino_peer.race import add_race_flags, verdict
from benchmarks.openvino_peer.tuning import cosine, tune_encoder
from benchmarks.timing import seconds
from benchmarks.workload import random_clips
from capera_jax import families
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import read_settings, with_overrides
from capera_jax.config.settings import Settings
from capera_jax.families.resolving import with_weights

CALIBRATION_CLIPS = 2

add_flags = partial(add_race_flags, clips=2)


def compare(settings: Settings, count: int, rounds: int, **sizes: int) -> dict[str, float]:
    """`sizes` are fields of the config of `transformers`, for a model of another size."""
    cache, frames = cache_folder(settings), settings.data.frames
    source = random_timesformer(cache, num_frames=frames, **sizes)
    settings = with_overrides(settings, {"encoder.weights": str(source)})
    components = with_weights(families.choose(settings, Provenance()), Provenance()).components
    drawn = random_clips(CALIBRATION_CLIPS + count, frames, components.inputs.sampling.size)
    calibration, clips = np.split(drawn, [CALIBRATION_CLIPS])
    graph = Graph("timesformer", source, cache, lambda: calibration)
    exact, peer, lossy = tune_encoder(graph, clips)

    sides = {
        "": lambda: np.stack(list(components.frozen(clips))),
        "peer_": partial(peer, clips),
        "lossy_": partial(lossy, clips),
    }
    cosines = {side: cosine(work(), exact) for side, work in sides.items()}
    times = [{side: seconds(work) for side, work in sides.items()} for _ in range(rounds)]
    figures = {f"{side}seconds": statistics.median(x[side] for x in times) for side in sides}
    return figures | {
        "clips": count,
        "lossy_ratio": figures["lossy_seconds"] / figures["seconds"],
        "lossy_cosine": cosines["lossy_"],
        **verdict(figures["peer_seconds"] / figures["seconds"], cosines[""], cosines["peer_"]),
    }


def run(clips: int, rounds: int, dtype: str | None) -> dict[str, float]:
    settings = read_settings("timesformer", {"dtype": dtype} if dtype else {})
    print(f"Our dtype is {settings.dtype}.", file=sys.stderr)
    return compare(settings, clips, rounds)
