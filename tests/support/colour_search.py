"""Flights over coloured ground, and stand-in models that index and search them by colour."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import numpy as np

from capera_jax import Catalogue
from capera_jax.catalogue.vectors import unit
from tests.support.cards import film, flight_log, northward, photograph
from tests.support.catalogues import COLOUR_PRESENCE
from tests.support.colour_models import colour_models

MEANINGS = {"smoke": (1, 0, 0), "forest": (0, 1, 0), "water": (0, 0, 1)}
NOORDWIJK, TEXEL = (52.24, 4.45), (53.05, 4.8)


@contextlib.contextmanager
def colour_search():
    """Red means smoke, green a forest and blue water. No other word means anything."""
    embedder = SimpleNamespace(size=4, resample="bilinear", digest="colours", check=lambda _: None)
    embedder.text = lambda words: unit(np.float32(MEANINGS.get(words, (-1, -1, -1))))
    embedder.frames = lambda frames: unit(np.float32([frame[0, 0] for frame in frames]))
    with (
        colour_models(),
        mock.patch("capera_jax.catalogue.embedder_choice.embedder_of", return_value=embedder),
        mock.patch("capera_jax.inference.presence.Presence.of", return_value=COLOUR_PRESENCE),
    ):
        yield


@contextlib.contextmanager
def indexed(card, folder):
    """A catalogue of a card, with the stand-in models in place."""
    with colour_search():
        catalogue = Catalogue(folder)
        catalogue.index(card)
        yield catalogue


def fly(path, *colours, place=NOORDWIJK, day="2025-06-01", seconds=4, **options):
    """A flight with a log, north from a place."""
    log = flight_log(northward(seconds * len(colours), *place)).replace("2025-06-01", day)
    film(path, *colours, seconds=seconds, **options).with_suffix(".SRT").write_text(log)
    return path


def write_flights(card):
    """Smoke between a forest and water, a later flight elsewhere, and a photo with no place."""
    fly(card / "DJI_0001.MP4", "green", "red", "blue")
    fly(card / "DJI_0002.MP4", "blue", place=TEXEL, day="2025-06-08")
    photograph(card / "DJI_0003.JPG", "green", taken="")
    return card
