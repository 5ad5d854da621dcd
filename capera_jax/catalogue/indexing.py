"""The `index` command: checks its folder, updates the catalogue, and writes the outputs."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from capera_jax.catalogue import database, opening, outputs, pruning
from capera_jax.catalogue.card import Card
from capera_jax.catalogue.models import ModelOptions, Models
from capera_jax.catalogue.update import OUTCOMES, SOUND, Update
from capera_jax.errors import printable, refuse_if
from capera_jax.pages.rendering import counted
from capera_jax.storage import locks


@dataclass(frozen=True)
class IndexSummary:
    outcomes: Counter[str]
    forgotten: Sequence[Path]
    offline: int
    moments: int
    page: Path

    @property
    def unreadable(self) -> int:
        return self.outcomes["unreadable"]

    @property
    def sound(self) -> int:
        return sum(self.outcomes[name] for name in SOUND)

    def __str__(self) -> str:
        counts = {name: self.outcomes[name] for name in OUTCOMES}
        counts |= {"offline": self.offline, "forgotten": len(self.forgotten)}
        listed = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        files = f"Files: {listed}. " if listed else ""
        total = f"{files}{printable(self.page)} has {counted(self.moments, 'moment')}."
        return "\n".join([*(f"Forgot {printable(path)}" for path in self.forgotten), total])


def index(
    paths: Sequence[Path],
    folder: Path,
    options: ModelOptions,
    *,
    places: bool | None,
    prune: bool,
    before_loading: Callable[[], None],
) -> IndexSummary:
    """Without paths, only the outputs are written. With `places` as None, that setting stays."""
    card = Card(paths, may_be_empty=prune)
    if not card.files:
        database.check_exists(folder)
    refuse_if(
        any(map(folder.resolve().is_relative_to, card.folders)),
        f"{folder} is among the footage, which is never written to. Choose another --output.",
    )
    outputs.check_free(folder)
    with locks.lock(folder, "--output"), opening.for_writing(folder) as catalogue:
        if places is not None:
            catalogue.remember("places", places)
        models = Models(catalogue, options, before_loading)
        outcomes = Update(catalogue, models, card).run()
        if any(outcomes[name] for name in SOUND):
            models.remember_choice()
        forgotten = pruning.prune(catalogue, card) if prune else []
        contents = outputs.write(catalogue, folder)
        offline = sum(not footage.online for footage in contents.footage)
        return IndexSummary(outcomes, forgotten, offline, contents.count, folder / outputs.PAGE)
