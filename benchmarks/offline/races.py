"""The parts that time PyTorch, on the run's random weights. Each prints a line of JSON."""

import sys
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import bare, dnc, siglip, vlm, workload
from benchmarks.offline import scale as scales
from benchmarks.offline.scale import Scale
from benchmarks.parts import Report, Result
from benchmarks.rates import dnc_flops, with_rate
from benchmarks.timing import race
from capera_jax.cli import compilation
from capera_jax.config.config_files import DEFAULT_MODEL
from capera_jax.config.settings import DEFAULT_SIGLIP, Settings
from capera_jax.inference import embedder
from capera_jax.inference.captioner import Captioner
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.opening import open_model
from capera_jax.storage import files
from capera_jax.storage.cache import Cache
from capera_jax.training.utilisation import count_flops


def default_model(scale: Scale) -> LoadedModel:
    return open_model(DEFAULT_MODEL, {"decode.max_length": scale.caption_tokens})


def frames_to_text(scale: Scale) -> Result:
    """Both sides caption one clip for each shot of the flights, and stop at the same length.

    Ours is the public `caption`. The peer takes all clips in one batch.
    """
    loaded = default_model(scale)
    captioner, parts = Captioner(loaded, "best"), loaded.family.components
    frames, side = loaded.settings.data.frames, parts.backbone.image_size
    clips = workload.random_clips(scale.shots, frames, side)

    def ours(clips: np.ndarray) -> vlm.Result:
        captions, seconds = vlm.timed(partial(captioner.caption, window=0), list(clips))
        _, tower = vlm.timed(partial(captioner.features, window=0), list(clips))
        return [said.caption for said in captions], {"seconds": seconds, "tower": tower}

    theirs = vlm.peer(loaded, "bfloat16")
    (texts, first), (peer_texts, _) = ours(clips), theirs(clips)
    rounds = [(ours(clips), theirs(clips)) for _ in range(vlm.ROUNDS)]
    we, they = map(vlm.medians, zip(*rounds, strict=True))
    flops = count_flops(jax.make_jaxpr(parts.backbone.apply)(parts.frozen.variables, clips))
    return {
        "ratio": they["seconds"] / we["seconds"],
        "clips_per_second": len(clips) / we["seconds"],
        "seconds": we["seconds"],
        "peer_seconds": they["seconds"],
        **{f"tower_{name}": x for name, x in with_rate({"seconds": we["tower"]}, flops).items()},
        "peer_tower_seconds": they["tower"],
        "words": np.mean([len(text.split()) for text in texts]).item(),
        "peer_words": np.mean([len(text.split()) for text in peer_texts]).item(),
        "compile_seconds": max(first["seconds"] - we["seconds"], 0),
    }


def lora_peer(scale: Scale) -> Result:
    from benchmarks import smolvlm_peer

    loaded, steps = default_model(scale), scale.sizes.tuned_steps
    work = smolvlm_peer.lora_training(loaded, workload.TOKENS, steps)
    examples = steps * loaded.settings.train.batch_size
    return {"peer_examples_per_second": examples / bare.timed(work)["seconds"]}


def dnc_peer(scale: Scale) -> Result:
    """Only the encoder is compared, since PyPI's `dnc` has no captioner."""
    model, videos = scale.sizes.dnc.clone(dtype=jnp.bfloat16), scale.sizes.videos
    result = with_rate(dnc.run(model, videos), dnc_flops(model, videos))
    shown = ("ratio", "steps_per_second", "peer_steps_per_second", "utilisation", "compile_seconds")
    return {name: result[name] for name in shown if name in result}


def index_peer(scale: Scale) -> Result:
    """The catalogue's embedder is compared. Its captions are those of `frames_to_text`."""
    ours = embedder.Embedder(DEFAULT_SIGLIP, Cache(files.location(Settings().cache_dir)))
    clips = workload.random_clips(1, 2 * scale.shots, ours.size)
    result = race(
        lambda: partial(ours.frames, clips[0]), lambda: siglip.peer(clips, scale.sizes.siglip), 3
    )
    rate = {"frames_per_second": clips.shape[1] / result["seconds"]}
    return rate | {name: result[name] for name in ("ratio", "compile_seconds")}


RACES: dict[str, Callable[[Scale], Result]] = {
    "frames_to_text": frames_to_text,
    "fine_tuning_peer": lambda scale: bare.peer(scale.sizes, tuned=True),
    "frozen_peer": lambda scale: bare.peer(scale.sizes, tuned=False),
    "lora_peer": lora_peer,
    "dnc_peer": dnc_peer,
    "index_peer": index_peer,
}


def main(names: list[str]) -> None:
    compilation.keep_for_model(DEFAULT_MODEL, None)  # It holds what `caption` has compiled.
    scale, report = scales.for_this_device(), Report()
    for name in names:
        report.run(name, partial(RACES[name], scale))
    report.exit_if_any_failed()


if __name__ == "__main__":
    main(sys.argv[1:])
