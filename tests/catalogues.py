"""Catalogues that are written directly, with no footage and no model."""

import contextlib

import numpy as np
from PIL import Image

from capera_jax.catalogue import outputs, store
from capera_jax.catalogue.records import Entry, File, Moment
from capera_jax.media.tracks import Place
from capera_jax.report.page import encoded

THUMBNAIL = encoded(Image.new("RGB", (64, 36), "teal"), "webp")
AWKWARD = [
    '=HYPERLINK("x")',
    "</script><script>document.title='run'</script><img src=x onerror=alert(1)>",
    'a "quoted", <b>bold</b> & ]]> end',
    "مرحبا 道路 é",
]


def moment(start, end, caption="", frames=((1, 0, 0),), place=None):
    frames = np.array(frames, np.float32)
    frames /= np.linalg.norm(frames, axis=1, keepdims=True)
    gist = frames.sum(axis=0) / np.linalg.norm(frames.sum(axis=0))
    return Moment(start, end, caption, -1.0, THUMBNAIL, frames, gist, place and Place(*place))


def enter(catalogue, path, moments, track=()):
    file = File(path, "", "", "", "toy", "", moments[-1].end, "2025-06-01T09:30:00")
    catalogue.put(Entry(file, moments, [Place(*place) for place in track]))


@contextlib.contextmanager
def filling(folder):
    """Gives a catalogue to fill, and then writes what is made from it."""
    folder.mkdir(exist_ok=True)
    with store.opened(folder, create=True) as catalogue:
        yield catalogue
        outputs.write(catalogue, folder)
