"""Catalogues that are written directly, with no footage and no model."""

import contextlib
import os
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from PIL import Image

from capera_jax.catalogue import opening, outputs
from capera_jax.catalogue.matching import Matcher
from capera_jax.catalogue.ranking import Query, Ranker
from capera_jax.catalogue.records import Copy, EventResult, Geotags, Method, Pictures
from capera_jax.catalogue.stamps import stamp_of
from capera_jax.catalogue.vectors import unit
from capera_jax.inference.presence import Presence
from capera_jax.media.tracks import Fix, Place
from capera_jax.media.video import clip_times
from capera_jax.pages.rendering import encoded
from capera_jax.storage import files

THUMBNAIL = encoded(Image.new("RGB", (64, 36), "teal"), "webp")
# For vectors of width 3, it gives a cosine of 1 a presence score of 4.
COLOUR_PRESENCE = Presence(np.vstack([np.eye(3), -np.eye(3)]) * np.sqrt(3) / 4)
AWKWARD = [
    '=HYPERLINK("x")',
    "</script><script>document.title='run'</script><img src=x onerror=alert(1)>",
    'a "quoted", <b>bold</b> & ]]> end',
    "مرحبا 道路 é",
]


class MadeUpMoment(NamedTuple):
    event: EventResult
    pictures: Pictures
    place: Place | None


def moment(start, end, caption="", frames=((1, 0, 0),), place=None, thumbnail=THUMBNAIL, **seen):
    times = np.array(clip_times(start, end, len(frames)))
    pictures = Pictures(times, unit(np.array(frames, np.float32)), thumbnail, **seen)
    return MadeUpMoment(EventResult(start, end, caption, -1.0), pictures, place and Place(*place))


def enter(catalogue, path, moments, track=(), model="toy", filmed="2025-06-01T09:30:00"):
    """Enters footage whose content is named after its path, and returns its one copy."""
    digest, events = files.bytes_digest(os.fsencode(path)), [event for event, _, _ in moments]
    name = path.relative_to(path.anchor)
    copy = Copy(digest, path, name, stamp_of(path) if path.exists() else "", "")
    pictures = {event.span: pictures for event, pictures, _ in moments}
    fixes = [Fix(sum(event.span) / 2, place) for event, _, place in moments if place]
    with catalogue.transaction():
        catalogue.add_analysis(digest, events[-1].end, Method("captions", model), events, pictures)
        catalogue.add_copy(copy)
        catalogue.add_geotags(digest, Geotags(filmed, fixes, [Place(*place) for place in track]))
    return copy


def ranker_of(catalogue):
    """A ranker for vectors of width 3."""
    ranker = Ranker(catalogue)
    matcher = Matcher(COLOUR_PRESENCE, ranker.count)

    def best(words, vector, top, among=None):
        return ranker.best(catalogue, Query(vector, matcher, words), top, among)

    return SimpleNamespace(best=best)


@contextlib.contextmanager
def filling(folder):
    """Gives a catalogue to fill, and then writes what is made from it."""
    folder.mkdir(exist_ok=True)
    with opening.for_writing(folder) as catalogue:
        yield catalogue
        outputs.write(catalogue, folder)
