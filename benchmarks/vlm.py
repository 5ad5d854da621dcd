"""Times the default model from frames to text, on the first window of each real drone clip.

`transformers` gets the same frames, prompt and rules for tokens, with its cache on and all clips in
one batch. It runs in bfloat16, as we do, and in float32, and `ratio` is against the faster one.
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
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.opening import open_model
from capera_jax.media.spans import windows
from capera_jax.media.video import Video
from capera_jax.parallel.batching import window_sizes

ROUNDS = 3
Result = tuple[list[str], dict[str, float]]  # The captions, and the seconds of each part.


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def stage_times(tower: float, prefill: float, search: float) -> dict[str, float]:
    """Returns the time of each stage. The search's time includes a prefill, which is taken out."""
    decoding = search - prefill
    return {"seconds": tower + search, "tower": tower, "prefill": prefill, "decoding": decoding}


def first_windows(loaded: LoadedModel) -> np.ndarray:
    """Returns the frames that the model sees of each drone clip's first window."""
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
        first, later = window_sizes(shards=1)  # These are the batches that `caption` makes.
        batches = np.split(contexts, range(first, len(contexts), later))
        texts, searching = timed(search, batches)
        return texts, stage_times(tower, timed(prefill, batches)[1], searching)

    return work


def peer(loaded: LoadedModel, dtype: str) -> Callable[[np.ndarray], Result]:
    import torch

    from benchmarks import smolvlm_peer

    model, vocabulary = smolvlm_peer.load_matching(loaded, getattr(torch, dtype)), loaded.vocabulary

    def encode_frames(clips: np.ndarray) -> torch.Tensor:
        """Encodes clip by clip on a CPU and all at once on a GPU, which is fastest on each."""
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
            suppress_tokens=list(vocabulary.avoided),
            pad_token_id=vocabulary.end,  # The one in config.json lies outside the vocabulary.
            use_cache=True,
            logits_to_keep=1,
        )
        return [vocabulary.decode(reply) for reply in replies.tolist()]

    @torch.inference_mode()
    def work(clips: np.ndarray) -> Result:
        features, tower = timed(encode_frames, clips)
        texts, searching = timed(generate, features, len(clips), loaded.search.max_length)
        return texts, stage_times(tower, timed(generate, features, len(clips), 1)[1], searching)

    return work


def medians(results: list[Result]) -> dict[str, float]:
    return {part: statistics.median(times[part] for _, times in results) for part in results[0][1]}


def run() -> dict[str, float]:
    loaded = open_model(DEFAULT_MODEL)
    clips, our_work = first_windows(loaded), ours(loaded)
    _, first = our_work(clips)
    memory = peak_memory_gb()

    peers = {dtype: peer(loaded, dtype) for dtype in ("bfloat16", "float32")}
    for work in peers.values():
        work(clips[:1])
    once = {dtype: work(clips) for dtype, work in peers.items()}
    best = min(once, key=lambda dtype: once[dtype][1]["seconds"])
    our_results, their_results = [], [once[best]]
    for number in range(ROUNDS):
        our_results.append(our_work(clips))
        their_results += [peers[best](clips)] if number < ROUNDS - 1 else []

    our_times, their_times = medians(our_results), medians(their_results)
    captions, _ = our_results[0]
    ratios = {
        f"ratio_to_{dtype}": times["seconds"] / our_times["seconds"]
        for dtype, (_, times) in once.items()
    }
    return {
        **our_times,
        **{f"peer_{part}": seconds for part, seconds in their_times.items()},
        "ratio": their_times["seconds"] / our_times["seconds"],
        **ratios,
        "same_as_float32": np.mean(np.array(captions) == once["float32"][0]).item(),
        "peer_same_as_float32": np.mean(np.array(once["bfloat16"][0]) == once["float32"][0]).item(),
        "clips": len(clips),
        "compile_seconds": max(first["seconds"] - our_times["seconds"], 0),
        "peak_memory_gb": memory,
    }
