"""Consensus decoding, which chooses the sample with the highest expected CIDEr-D."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from capera_jax.errors import damaged, refuse_if
from capera_jax.storage import files
from capera_jax.storage.cache import Cache
from capera_jax.text.cider import Cider, Sentence, document_frequencies


class Consensus:
    """Scores each sample against the others, which stand in for the unknown references."""

    def __init__(self, training_captions: Path, cache: Cache) -> None:
        self.path, self.cache = training_captions, cache

    def check_captions(self) -> None:
        """Raises an InputError if the model came without its training captions."""
        refuse_if(
            not self.path.exists(),
            f"Consensus decoding needs the training captions, and {self.path} is missing. An "
            "export holds them only if it was made with consensus decoding.\n"
            "Export the workdir again with --config.decode.consensus=N, or search without them: "
            "--config.decode.consensus=0",
        )

    @cached_property
    def cider(self) -> Cider:
        """The metric, whose n-grams are weighted by their rarity in the training captions."""
        self.check_captions()

        def count() -> tuple[int, dict[str, int]]:
            try:
                events = json.loads(self.path.read_bytes())
            except ValueError as error:
                raise damaged(self.path) from error
            return len(events), document_frequencies([*map(Sentence, event)] for event in events)

        return Cider(*self.cache.value("ngrams", count, files.file_digest(self.path)))

    def rank(self, samples: Sequence[str]) -> list[int]:
        """Returns the samples' indices, from the one that agrees most with the others."""
        scores = self.cider.agreement([Sentence(sample) for sample in samples])
        with_others = scores.sum(axis=1) - scores.diagonal()
        return (-with_others).argsort(kind="stable").tolist()
