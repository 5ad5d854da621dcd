"""Divides among the hosts the making of the arrays that a folder of the cache lacks."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np

from capera_jax.parallel import hosts
from capera_jax.storage.shards import Shards

Failures = dict[str, str]  # The error of each array that could not be made, by its name.
log = logging.getLogger(__name__)


def fill_shards(
    folder: Path, names: Sequence[str], make: Callable[[list[int]], Failures], title: str
) -> tuple[Shards, Failures]:
    """Has the missing arrays made, and returns all arrays with the failures.

    `make` writes to the folder the arrays at the given places of `names`. All hosts must call this,
    and an interrupted run goes on where it stopped.
    """
    keys = np.array(names, "S")
    ordered, firsts = np.unique(keys, return_index=True)
    failed: Failures = {}

    def make_missing(places: np.ndarray) -> None:
        def work() -> Failures:
            missing = places[~Shards(folder).holds(keys[places])].tolist()
            wanted = [place for place in missing if names[place] not in failed]
            return make(wanted) if wanted else {}

        # Every host learns of every failure, so that all leave out the same videos.
        for messages in hosts.on_every_host(work):
            failed.update(messages)

    shards = Shards(folder)
    absent = int((~shards.holds(ordered)).sum())
    log.info(f"{title}: {len(names) - absent} cached, {absent} to compute.")
    if not any(hosts.gather(absent)):
        return shards, failed
    distinct = np.sort(firsts)
    make_missing(distinct[jax.process_index() :: jax.process_count()])
    make_missing(distinct)  # Nothing is left, unless the hosts do not share their cache.
    return Shards(folder), failed
