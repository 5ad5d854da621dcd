"""Races the default model against OpenVINO from frames to text, on the clips of `vlm`.

OpenVINO gets the same frames, prompt and rules for tokens. It runs at its fastest precision whose
visual tokens keep close to float32's, and we must keep as close. `lossy` is its tower all in int8.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import vlm
from benchmarks.data import DATA
from benchmarks.openvino_peer.graphs import Graph, cache_folder
from benchmarks.openvino_peer.race import add_race_flags, verdict
from benchmarks.openvino_peer.runtime import Encoder, Prompt
from benchmarks.openvino_peer.tuning import cosine, tune_encoder, tune_generator
from capera_jax.config.config_files import DEFAULT_MODEL
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.opening import open_model
from capera_jax.media.video import Video
from capera_jax.weights.tensors import locate, read_tensors

CALIBRATION_FRAMES = 8
WORDS = "model.text_model.embed_tokens.weight"

add_flags = partial(add_race_flags, clips=20)


def calibration_frames(loaded: LoadedModel) -> np.ndarray:
    """Returns a frame from the end of each of the last clips, which the race does not use."""
    sampling, frames = loaded.family.components.inputs.sampling, []
    for path in sorted((DATA / "drone").glob("*.mp4"))[-CALIBRATION_FRAMES:]:
        with Video(path) as video:
            frames.append(sampling.clip(video, max(video.duration - 1, 0), video.duration)[-1])
    return np.stack(frames)


def prompt_of(loaded: LoadedModel) -> Prompt:
    vocabulary = loaded.vocabulary
    return Prompt(
        tokens=[*vocabulary.prompt, vocabulary.start],
        image=vocabulary.image,
        stops=[vocabulary.end, *vocabulary.stops],
        suppressed=[*vocabulary.suppressed_tokens, *vocabulary.avoided],
        max_length=loaded.search.max_length,
    )


class Peer:
    """Holds OpenVINO's models at their best settings for these clips, and float32's results."""

    def __init__(
        self, loaded: LoadedModel, clips: np.ndarray, calibration: Callable[[], np.ndarray]
    ) -> None:
        weights = locate(loaded.family.components.spec.weights)
        graph = partial(Graph, source=weights.parent, cache=cache_folder(loaded.settings))
        self.frames, self.decode = np.concatenate(clips), loaded.vocabulary.decode
        tower = graph("tower", calibration=calibration)
        tokens, self.tower, self.lossy_tower = tune_encoder(tower, self.frames)
        self.exact_tokens = tokens.reshape(len(clips), -1, tokens.shape[-1])
        words = np.array(read_tensors(weights)[WORDS], np.float32)
        replies, self.generate = tune_generator(
            graph("language"), words, prompt_of(loaded), self.exact_tokens
        )
        self.exact_captions = [self.decode(reply) for reply in replies]
        self.cosines: dict[Encoder, float] = {}

    def work(self, tower: Encoder) -> vlm.Result:
        tokens, seconds = vlm.timed(tower, self.frames)
        tokens = tokens.reshape(self.exact_tokens.shape)
        replies, parts = self.generate(tokens)
        self.cosines[tower] = cosine(tokens, self.exact_tokens)
        times = vlm.stage_times(seconds, parts["prefill"], sum(parts.values()))
        return [self.decode(reply) for reply in replies], times


def count_same(captions: list[str], others: list[str]) -> int:
    return sum(a == b for a, b in zip(captions, others, strict=True))


def compare(loaded: LoadedModel, clips: np.ndarray, peer: Peer, rounds: int) -> dict[str, float]:
    our_work = vlm.ours(loaded)
    our_work(clips)
    our_tokens = np.stack(list(loaded.family.components.frozen(clips)))
    sides = {
        "": partial(our_work, clips),
        "peer_": partial(peer.work, peer.tower),
        "lossy_": partial(peer.work, peer.lossy_tower),
    }
    results = [{side: work() for side, work in sides.items()} for _ in range(rounds)]

    figures: dict[str, float] = {"clips": len(clips)}
    captions = {side: texts for side, (texts, _) in results[0].items()}
    for side in sides:
        times = vlm.medians([result[side] for result in results])
        figures |= {side + part: seconds for part, seconds in times.items()}
        figures[f"{side}same_as_float32"] = count_same(captions[side], peer.exact_captions)
    ratio = figures["peer_seconds"] / figures["seconds"]
    return figures | {
        "same_as_peer": count_same(captions[""], captions["peer_"]),
        "lossy_ratio": figures["lossy_seconds"] / figures["seconds"],
        "lossy_cosine": peer.cosines[peer.lossy_tower],
        **verdict(ratio, cosine(our_tokens, peer.exact_tokens), peer.cosines[peer.tower]),
    }


def run(clips: int, rounds: int, dtype: str | None) -> dict[str, float]:
    loaded = open_model(DEFAULT_MODEL, {"dtype": dtype} if dtype else None)
    print(f"Our dtype is {loaded.settings.dtype}.", file=sys.stderr)
    frames = vlm.first_windows(loaded)[:clips]
    peer = Peer(loaded, frames, partial(calibration_frames, loaded))
    return compare(loaded, frames, peer, rounds)
