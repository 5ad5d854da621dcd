"""The `augment` command, which adds up to four rewordings of each clip's first caption."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from capera_jax.annotations.readers import read_captioned
from capera_jax.annotations.records import Annotation, Event
from capera_jax.data import rewording
from capera_jax.data.rewording import Candidate
from capera_jax.decoding.chat import Chat
from capera_jax.errors import first_few, refuse_if
from capera_jax.progress import ProgressBar
from capera_jax.storage import files
from capera_jax.storage.cache import Cache
from capera_jax.weights.tensors import checkpoint_digest

WRITER = "HuggingFaceTB/SmolLM2-360M-Instruct"
MOST_WORDS = 100
CAPTIONS_AT_ONCE = 25
STAGES = ("made", "faithful", "distinct", "added")


@dataclass
class AugmentSummary:
    """Counts what `augment` added, and the candidates of each kind that passed each stage."""

    languages: Sequence[str]  # The model can make a round trip through these.
    candidates: Counter[tuple[str, str]] = field(default_factory=Counter)  # By kind and stage.
    rows: Counter[int] = field(default_factory=Counter)  # By the number of captions added.

    def __str__(self) -> str:
        kinds = (rewording.PARAPHRASE, rewording.SYNONYMS, *self.languages)
        table: list[tuple[str, ...]] = [("", *STAGES)]
        table += [(kind, *(f"{self.candidates[kind, s]:,}" for s in STAGES)) for kind in kinds]
        lines = [f"{name:<12}" + "".join(f"{cell:>10}" for cell in cells) for name, *cells in table]
        if skipped := [name for name in rewording.TRANSLATIONS if name not in self.languages]:
            lines.append(f"Skipped {', '.join(skipped)}: the model's round trips change facts.")
        total = sum(added * rows for added, rows in self.rows.items())
        shares = ", ".join(
            f"{rows:,} got {added or 'none'}" for added, rows in sorted(self.rows.items())[::-1]
        )
        lines.append(
            f"Captions added: {total:,}. Clips or events: {self.rows.total():,} ({shares})."
        )
        return "\n".join(lines)


def augment(references: Path, output: Path, model: str, cache_dir: Path) -> AugmentSummary:
    """Writes a metadata file with the captions of `references`, and the new ones after them."""
    videos = read_captioned(references)
    events = [(name, event) for name, video in videos.items() for event in video.events]
    too_long = [name for name, event in events if len(event.captions[0].split()) > MOST_WORDS]
    refuse_if(too_long, f"The captions of {first_few(too_long)} have more than {MOST_WORDS} words.")

    # The output is opened first, so that a wrong path shows at once.
    with files.atomic_write(output) as file:
        firsts = list(dict.fromkeys(event.captions[0] for _, event in events))
        languages, proposed = _proposals(Chat(model), firsts, Cache(cache_dir))
        summary = AugmentSummary(languages)
        for name, event in events:
            added = _choose(event.captions, proposed[event.captions[0]], summary)
            file.write(_line(name, videos[name], event, added).encode())
    return summary


def _proposals(
    chat: Chat, captions: Sequence[str], cache: Cache
) -> tuple[list[str], dict[str, list[Candidate]]]:
    """Returns the languages used, and each caption's candidates.

    Replies are cached, so a run that was interrupted goes on where it stopped.
    """
    weights = checkpoint_digest(chat.source, cache)
    # Captions of like length go together, since a batch takes as long as its longest reply.
    ordered = sorted(captions, key=lambda caption: len(caption.split()))
    proposed = {}
    with ProgressBar(desc="rewording", total=len(ordered), unit="caption") as bar:
        # The default model fails the trial in every language, which takes minutes on a CPU.
        trial = partial(rewording.usable_languages, chat)
        languages = [] if chat.source == WRITER else cache.value("languages", trial, weights)
        for start in range(0, len(ordered), CAPTIONS_AT_ONCE):
            batch = ordered[start : start + CAPTIONS_AT_ONCE]
            propose = partial(rewording.propose, chat, batch, languages)
            stored = cache.value("reworded", propose, weights, batch, languages)
            for caption, candidates in zip(batch, stored, strict=True):
                proposed[caption] = [Candidate(*pair) for pair in candidates]
            bar.update(len(batch))
    return languages, proposed


def _choose(
    existing: Sequence[str], proposed: Sequence[Candidate], summary: AugmentSummary
) -> list[str]:
    """Returns the captions to add to one clip or event, and counts them in the summary."""
    original = existing[0]
    made = [*proposed, rewording.by_synonyms(original, proposed)]
    faithful = rewording.faithful(original, made)
    distinct = rewording.without_repeats(existing, faithful)
    added = rewording.most_different(original, distinct)
    for stage, candidates in zip(STAGES, (made, faithful, distinct, added), strict=True):
        summary.candidates.update((candidate.kind, stage) for candidate in candidates)
    summary.rows[len(added)] += 1
    return [candidate.text for candidate in added]


def _line(name: str, video: Annotation, event: Event, added: Sequence[str]) -> str:
    """Returns the event as a line of `metadata.jsonl`."""
    row = {
        "file_name": name,
        # A hashed split is left to training, which sees the media and keeps copies together.
        "split": None if video.split_is_assigned else video.split,
        "start": event.start if event.start or event.end < math.inf else None,
        "end": event.end if event.end < math.inf else None,
        "label": (video.labels and video.labels[video.events.index(event)]) or None,
        "captions": [*event.captions, *added],
    }
    given = {key: value for key, value in row.items() if value is not None}
    return json.dumps(given, ensure_ascii=False) + "\n"
