"""Fills the run's own hub cache with random weights, under the names that the configs ask for.

`transformers` writes the files, so they have the real layouts, and our importers read them.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks import workload
from benchmarks.offline import words
from benchmarks.offline.processes import HUB_CACHE
from benchmarks.parts import Report, Result
from benchmarks.peer import stack_config, tower_config
from benchmarks.random_weights import randomise
from capera_jax.config.config_files import DEFAULT_MODEL
from capera_jax.config.reading import read_settings
from capera_jax.config.settings import DEFAULT_SIGLIP
from capera_jax.models.smolvlm.architecture import IMAGE
from capera_jax.weights.hub import COMMITS


def snapshot(cache: Path, repository: str) -> Path:
    """Returns the folder in which the hub's client looks for this repository's files."""
    folder = cache / f"models--{repository.replace('/', '--')}"
    commit = COMMITS.get(repository, "0" * 40)
    (folder / "refs").mkdir(parents=True)
    (folder / "refs" / "main").write_text(commit)
    (folder / "snapshots" / commit).mkdir(parents=True)
    return folder / "snapshots" / commit


def save_random(model_class: Any, config: Any, folder: Path) -> None:
    with torch.device("meta"):  # This skips an initialisation that would be overwritten.
        model = model_class(config)
    randomise(model.to_empty(device="cpu")).save_pretrained(folder)


def write_bert(sizes: workload.Sizes, folder: Path) -> None:
    words.bert_tokenizer(sizes.decoder.vocabulary).save(str(folder / "tokenizer.json"))


def write_timesformer(sizes: workload.Sizes, folder: Path) -> None:
    ours = sizes.backbone
    config = transformers.TimesformerConfig(
        **tower_config(ours, ours.width), num_frames=ours.frames
    )
    save_random(transformers.TimesformerForVideoClassification, config, folder)


def write_siglip(sizes: workload.Sizes, folder: Path) -> None:
    text = sizes.siglip_text
    config = transformers.SiglipConfig(
        vision_config=tower_config(sizes.siglip, sizes.siglip.width),
        text_config=stack_config(text, text.width)
        | {"vocab_size": text.vocabulary, "max_position_embeddings": text.length}
        | {"bos_token_id": None, "eos_token_id": 1},
    )
    save_random(transformers.SiglipModel, config, folder)
    words.siglip_tokenizer(text.vocabulary).save(str(folder / "tokenizer.json"))


def write_smolvlm(sizes: workload.Sizes, folder: Path) -> None:
    language, tokenizer = sizes.language, words.smolvlm_tokenizer(sizes.language.vocabulary)
    text = stack_config(language, language.width) | {
        "model_type": "llama",
        "vocab_size": language.vocabulary,
        "num_key_value_heads": language.key_heads,
        "max_position_embeddings": language.positions,
        "rms_norm_eps": language.epsilon,
        "rope_theta": workload.ROPE_THETA,
    }
    config = transformers.SmolVLMConfig(
        text_config=text,
        vision_config=tower_config(sizes.vision, sizes.vision.tower_width),
        scale_factor=sizes.vision.shuffle,
        image_token_id=tokenizer.token_to_id(IMAGE),
        pad_token_id=0,
    )
    save_random(transformers.SmolVLMForConditionalGeneration, config, folder)
    tokenizer.save(str(folder / "tokenizer.json"))


def writers() -> dict[str, Callable[[workload.Sizes, Path], None]]:
    """Returns the writer of each hub repository that the run's commands read."""
    paper = read_settings("timesformer")
    return {
        paper.decoder.tokenizer: write_bert,
        paper.encoder.weights: write_timesformer,
        read_settings(DEFAULT_MODEL).encoder.weights: write_smolvlm,
        DEFAULT_SIGLIP: write_siglip,
    }


def main() -> None:
    """It writes under the current folder, and never to the user's own hub cache."""
    sizes, report = workload.for_this_device(), Report()

    def write(repository: str, writer: Callable[[workload.Sizes, Path], None]) -> Result:
        writer(sizes, snapshot(Path(HUB_CACHE), repository))
        return {}

    for repository, writer in writers().items():
        report.run(repository, partial(write, repository, writer))
    report.exit_if_any_failed()


if __name__ == "__main__":
    main()
