"""The `augment` command: from each clip's first caption, four more."""

import json
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from tqdm import tqdm

from capera_jax import files
from capera_jax.annotations.readers import read_captioned
from capera_jax.annotations.records import Annotations
from capera_jax.decoding.chat import Chat
from capera_jax.derived import Derived
from capera_jax.errors import refuse_if, some
from capera_jax.features.sentences import embed
from capera_jax.runs.rewording import (
    KEPT,
    KINDS,
    Candidate,
    most_different,
    propose,
    without_repeats,
)
from capera_jax.weights.backbones import BackboneSpec, stated_sizes
from capera_jax.weights.tensors import checkpoint_digest

WRITER = "HuggingFaceTB/SmolLM2-360M-Instruct"
# SigLIP's text tower judges the meaning, since it attends to what a picture would show.
JUDGE, LEAST_COSINE = "google/siglip-base-patch16-224", 0.9
MOST_WORDS = 100
CAPTIONS_AT_ONCE = 25
FATES = ("made", "distinct", "faithful", "kept")
log = logging.getLogger(__name__)


@dataclass
class Survivors:
    """How many candidates of each kind got how far."""

    counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def note(self, fate: str, candidates: Sequence[Candidate]) -> None:
        self.counts.update((candidate.kind, fate) for candidate in candidates)

    def __str__(self) -> str:
        rows = [("", *FATES), *((kind, *(self.counts[kind, f] for f in FATES)) for kind in KINDS)]
        return "\n".join(f"{name:<12}" + "".join(f"{n:>10}" for n in rest) for name, *rest in rows)


def augment(references: Path, output: Path, model: str, cache_dir: Path) -> Survivors:
    """Writes a metadata file. Replies are cached, so a run that was interrupted goes on."""
    videos = read_captioned(references)
    firsts = {event.captions[0]: name for name, video in videos.items() for event in video.events}
    too_long = [name for caption, name in firsts.items() if len(caption.split()) > MOST_WORDS]
    refuse_if(too_long, f"The captions of {some(too_long)} have more than {MOST_WORDS} words.")

    with files.replacing(output) as file:  # First, so that a wrong path shows at once.
        judge = BackboneSpec("siglip", JUDGE, 1, stated_sizes("siglip", JUDGE))
        proposed = dict(_proposals(Chat(model), list(firsts), Derived.within(cache_dir)))
        texts = [*proposed, *(c.text for candidates in proposed.values() for c in candidates)]
        meanings = embed(texts, judge, jnp.float32, cache_dir)

        survivors, captions = Survivors(), {}
        for original, made in proposed.items():
            distinct, meant = without_repeats(original, made), meanings[original]
            faithful = [c for c in distinct if (meanings[c.text] * meant).sum() >= LEAST_COSINE]
            kept = most_different(original, faithful)
            for fate, candidates in zip(FATES, (made, distinct, faithful, kept), strict=True):
                survivors.note(fate, candidates)
            captions[original] = [original, *(candidate.text for candidate in kept)]
        for row in _rows(videos, captions):
            file.write(f"{json.dumps(row, ensure_ascii=False)}\n".encode())

    if short := [firsts[first] for first, found in captions.items() if len(found) <= KEPT]:
        log.warning(f"Too few candidates were faithful for five captions of {some(short)}.")
    return survivors


def _proposals(
    chat: Chat, captions: Sequence[str], derived: Derived
) -> Iterator[tuple[str, list[Candidate]]]:
    """Captions of like length go together, since a batch takes as long as its longest reply."""
    ordered, weights = (
        sorted(captions, key=lambda c: len(c.split())),
        checkpoint_digest(chat.source),
    )
    with tqdm(desc="rewording", total=len(ordered), unit="caption") as bar:
        for start in range(0, len(ordered), CAPTIONS_AT_ONCE):
            batch = ordered[start : start + CAPTIONS_AT_ONCE]
            stored = derived.value("reworded", partial(propose, chat, batch), weights, batch)
            for caption, candidates in zip(batch, stored, strict=True):
                yield caption, [Candidate(*pair) for pair in candidates]
            bar.update(len(batch))


def _rows(videos: Annotations, captions: dict[str, list[str]]) -> Iterator[dict[str, Any]]:
    for name, video in videos.items():
        for event in video.events:
            row = {
                "file_name": name,
                "split": video.split,
                "start": event.start if event.start or event.end < math.inf else None,
                "end": event.end if event.end < math.inf else None,
                "captions": captions[event.captions[0]],
            }
            yield {key: value for key, value in row.items() if value is not None}
