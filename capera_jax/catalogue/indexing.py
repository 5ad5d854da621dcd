"""The `index` command: checks its folder, updates the catalogue, and writes the rest."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from capera_jax import locks
from capera_jax.catalogue import outputs, store
from capera_jax.catalogue.card import Card
from capera_jax.catalogue.update import OUTCOMES, SOUND, Options, Update
from capera_jax.errors import printable, refuse_if
from capera_jax.report.page import counted


@dataclass(frozen=True)
class Summary:
    outcomes: Counter[str]
    moments: int
    page: Path

    @property
    def unreadable(self) -> int:
        return self.outcomes["unreadable"]

    @property
    def sound(self) -> int:
        return sum(self.outcomes[name] for name in SOUND)

    def __str__(self) -> str:
        counts = ", ".join(f"{self.outcomes[n]:,} {n}" for n in OUTCOMES if self.outcomes[n])
        done = f"Files: {counts}. " if counts else ""
        return f"{done}{printable(self.page)} has {counted(self.moments, 'moment')}."


def index(
    paths: Sequence[Path], folder: Path, options: Options, before_loading: Callable[[], None]
) -> Summary:
    """Without paths, only what is made from the catalogue is written again."""
    footage = Card(paths)
    if not paths:
        store.check_exists(folder)
    refuse_if(
        any(map(folder.resolve().is_relative_to, footage.folders)),
        f"{folder} is among the footage, which is never written to. Choose another --output.",
    )
    outputs.check_free(folder)
    with locks.lock(folder, "--output"), store.opened(folder, create=True) as catalogue:
        if options.places is not None:
            catalogue.remember("places", options.places)
        outcomes = Update(catalogue, options, before_loading).run(footage)
        outputs.write(catalogue, folder)
        return Summary(outcomes, catalogue.count_moments(), folder / outputs.PAGE)
