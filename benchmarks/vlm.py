"""Frames to text with the default model, for the first window of each real drone clip.

`transformers` gets the same frames, prompt and stop tokens, with its cache on and all clips in one
batch. It runs in bfloat16, as we do, and in float32, and `ratio` is against the faster of the two.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.data import DATA
from benchmarks.peer import device, wait
from benchmarks.timing import peak_memory_gb
from capera_jax.config.config_files import DEFAULT_MODEL
from capera_jax.inference.captioner import in_batches
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.opening import open_model
from capera_jax.media.spans import windows
from capera_jax.media.video import Video

ROUNDS = 3
Result = tuple[list[str], dict[str, float]]  # The captions, and the seconds of each part.


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def parts(tower: float, prefill: float, search: float) -> dict[str, float]:
    """The search includes a prefill of its own."""
    decoding = search - prefill
    return {"seconds": tower + search, "tower": tower, "prefill": prefill, "decoding": decoding}


def first_windows(loaded: LoadedModel) -> np.ndarray:
    sampling, clips = loaded.family.components.inputs.sampling, []
    for path in sorted((DATA / "drone").glob("*.mp4")):
        with Video(path) as video:
            first, *_ = windows(video.duration, loaded.settings.decode.window)
            clips.append(sampling.clip(video, *first))
    return np.stack(clips)


def ours(loaded: LoadedModel) -> Callable[[np.ndarray], Result]:
    (_, variables), length = loaded.restore(), loaded.search.max_length
    start = jax.jit(lambda *x: loaded.model.apply(*x, 1, length, method="start"))

    def prefill(batches: list[np.ndarray]) -> None:
        for batch in batches:
            jax.block_until_ready(start(variables, batch))

    def search(batches: list[np.ndarray]) -> list[str]:
        describe = loaded.predictor.describe
        return [best.text for batch in batches for [best] in describe(variables, batch)]

    def work(clips: np.ndarray) -> Result:
        contexts, tower = timed(lambda: np.stack(list(loaded.family.components.frozen(clips))))
        batches = [np.stack(batch) for batch in in_batches(contexts)]
        texts, searching = timed(search, batches)
        return texts, parts(tower, timed(prefill, batches)[1], searching)

    return work


def peer(loaded: LoadedModel, dtype: str) -> Callable[[np.ndarray], Result]:
    import torch

    from benchmarks import smolvlm_peer

    model, vocabulary = smolvlm_peer.twin(loaded, getattr(torch, dtype)), loaded.vocabulary

    def see(clips: np.ndarray) -> torch.Tensor:
        """A CPU is faster clip by clip, and a GPU with all at once."""
        pixels = smolvlm_peer.pixels(clips, device()).to(model.dtype)
        batches = pixels.split(1) if device() == "cpu" else [pixels]
        features = torch.cat(
            [x for p in batches for x in model.get_image_features(p).pooler_output]
        )
        wait()
        return features

    def generate(features: torch.Tensor, count: int, length: int) -> list[str]:
        prompts = torch.tensor([[*vocabulary.prompt, vocabulary.start]] * count, device=device())
        embedded = smolvlm_peer.embed(model, prompts, vocabulary.image, features)
        replies = model.generate(
            inputs_embeds=embedded,
            attention_mask=torch.ones_like(prompts),
            max_new_tokens=length,
            eos_token_id=[vocabulary.end, *vocabulary.stops],
            use_cache=True,
            logits_to_keep=1,
        )
        return [vocabulary.decode(reply) for reply in replies.tolist()]

    @torch.inference_mode()
    def work(clips: np.ndarray) -> Result:
        features, tower = timed(see, clips)
        texts, searching = timed(generate, features, len(clips), loaded.search.max_length)
        return texts, parts(tower, timed(generate, features, len(clips), 1)[1], searching)

    return work


def medians(results: list[Result]) -> dict[str, float]:
    return {part: statistics.median(times[part] for _, times in results) for part in results[0][1]}


def run() -> dict[str, float]:
    loaded = open_model(DEFAULT_MODEL)
    clips, us = first_windows(loaded), ours(loaded)
    _, first = us(clips)
    memory = peak_memory_gb()

    peers = {dtype: peer(loaded, dtype) for dtype in ("bfloat16", "float32")}
    for work in peers.values():
        work(clips[:1])
    once = {dtype: work(clips) for dtype, work in peers.items()}
    best = min(once, key=lambda dtype: once[dtype][1]["seconds"])
    our_results, their_results = [], [once[best]]
    for number in range(ROUNDS):
        our_results.append(us(clips))
        their_results += [peers[best](clips)] if number < ROUNDS - 1 else []

    we, they, said = medians(our_results), medians(their_results), our_results[0][0]
    return {
        **we,
        **{f"peer_{part}": seconds for part, seconds in they.items()},
        "ratio": they["seconds"] / we["seconds"],
        **{f"ratio_to_{name}": t["seconds"] / we["seconds"] for name, (_, t) in once.items()},
        "same_as_float32": np.mean(np.array(said) == once["float32"][0]).item(),
        "peer_same_as_float32": np.mean(np.array(once["bfloat16"][0]) == once["float32"][0]).item(),
        "clips": len(clips),
        "compile_seconds": max(first["seconds"] - we["seconds"], 0),
        "peak_memory_gb": memory,
    }
