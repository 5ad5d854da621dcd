"""Presents hits and flights as the JSON that the app's page shows."""

from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

from capera_jax.catalogue.flights import Flight
from capera_jax.catalogue.hits import Hit
from capera_jax.errors import MediaError
from capera_jax.inference.transcripts import measurements
from capera_jax.media import transcoding
from capera_jax.media.towns import place_name
from capera_jax.media.tracks import Place

PREVIEW_SECONDS = 4  # A small copy is made in pieces of this length, so it can start anywhere.


def hit(found: Hit) -> dict[str, Any]:
    """Returns a hit's fields, with its file's name, its place in words and its measurements."""
    own = {one.name: getattr(found, one.name) for one in fields(found) if one.name != "_row"}
    north, east = found.latitude, found.longitude
    place = None if north is None or east is None else place_name(Place(north, east))
    measured = measurements(found.row())
    return own | {"name": Path(found.file).name, "place": place, "measured": measured}


def summary(flight: Flight) -> dict[str, Any]:
    """Returns what a list says of a flight."""
    own = {name: value for name, value in vars(flight).items() if name not in ("track", "fixes")}
    return own | {"place": place_name(flight.fixes[0].place) if flight.fixes else None}


def player(opened: Hit, flight: Flight, events: Iterable[Hit]) -> dict[str, Any]:
    """Returns all that the player needs to show a moment within its flight."""
    return {
        "opened": hit(opened),
        "flight": summary(flight) | {"track": flight.track},
        "fixes": [{"time": fix.time} | fix.fields() for fix in flight.fixes],
        "events": [hit(event) for event in events],
        "plays_as_it_is": _plays_as_it_is(flight),
        "preview_seconds": PREVIEW_SECONDS,
    }


def _plays_as_it_is(flight: Flight) -> bool:
    if not (flight.online and flight.duration):
        return False
    try:
        return transcoding.plays_as_it_is(Path(flight.file))
    except MediaError:  # The player learns the cause from the preview, and shows the thumbnails.
        return False
