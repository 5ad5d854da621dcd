"""`index --prune`, which is the only way in which a catalogue forgets."""

import logging
from pathlib import Path

from capera_jax.catalogue.card import Card, is_gone
from capera_jax.catalogue.records import has_stamp
from capera_jax.catalogue.store import Store
from capera_jax.errors import printable

log = logging.getLogger(__name__)


def prune(catalogue: Store, card: Card) -> list[Path]:
    """Forgets what is no longer under the card's paths, and returns where that footage was.

    Footage that is also known at another path stays, even if it is offline there too. The files
    that are there must have been entered, so that one which was moved is known at its new path.
    """
    copies = catalogue.copies()
    covered = [copy for copy in copies if card.covers(copy.path)]
    online = {copy for copy in covered if copy.is_online()}
    entered = {copy.path for copy in online}
    bad = [file for file in catalogue.unreadable() if card.covers(file.path)]
    accounted_for = entered | {file.path for file in bad if has_stamp(file.path, file.stamp)}
    unread = [path for path in card.files if path.is_file() and path not in accounted_for]
    if unread or not card.is_still_there():  # What seems gone may be one of those files.
        log.error("Nothing is pruned, since some files vanished or failed while they were read.")
        return []
    absent = {copy for copy in set(covered) - online if copy.path in entered or is_gone(copy.path)}
    remaining = {copy.digest for copy in copies if copy not in absent}
    last_paths = {copy.digest: copy.path for copy in covered if copy.digest not in remaining}
    for copy in sorted(absent):
        if copy.digest in remaining:
            log.info("%s has gone, but its footage is known elsewhere.", printable(copy.path))
    catalogue.forget(absent, [file.path for file in bad if is_gone(file.path)])
    return sorted(last_paths.values())
