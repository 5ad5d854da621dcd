"""Answers the requests of the app's page. Footage is named by its id, and never by a path."""

import functools
import mimetypes
import threading
from pathlib import Path
from typing import Any

import flask
import pydantic
from werkzeug.exceptions import HTTPException
from xstatic.pkg import leaflet

from capera_jax.catalogue.api import Catalogue
from capera_jax.catalogue.app import basemap, changes, guard, requests, views
from capera_jax.catalogue.flights import Flight
from capera_jax.catalogue.hits import Hits
from capera_jax.catalogue.lookup import NotInCatalogue
from capera_jax.errors import CaperaError, InputError
from capera_jax.media import towns, transcoding
from capera_jax.storage import files

MOST_UPLOAD_BYTES = 200_000_000
KEPT_PICTURES, KEPT_PREVIEWS = 8, 128  # So many of the latest stay in memory.
HITS_FOR_FLIGHTS = 200  # A search lists the flights that are among so many hits.
PHOTO_SIDE, MOST_TOWNS = 2048, 40


def create_app(catalogue: Catalogue, exporting: "threading.Lock | None" = None) -> flask.Flask:
    """Returns the app of a catalogue. It holds the lock while it writes an export."""
    mimetypes.add_type("text/javascript", ".js")  # Windows may have another type on record.
    app = flask.Flask(__package__)
    app.config["MAX_CONTENT_LENGTH"] = MOST_UPLOAD_BYTES
    guard.protect(app)
    for failure in (CaperaError, HTTPException, pydantic.ValidationError):
        app.register_error_handler(failure, _as_message)
    for add_routes in (_add_searching, _add_maps, _add_footage):
        add_routes(app, catalogue)
    changes.add_routes(app, catalogue, exporting or threading.Lock())

    @app.get("/")
    def page() -> flask.Response:
        return app.send_static_file("index.html")

    @app.get("/leaflet/<path:name>")
    def map_library(name: str) -> flask.Response:
        return flask.send_from_directory(leaflet.BASE_DIR, name)

    return app


def _as_message(error: Exception) -> tuple[dict[str, Any], int]:
    if isinstance(error, HTTPException):
        return {"error": error.description}, error.code or 500
    if isinstance(error, pydantic.ValidationError):
        return {"error": requests.explained(error)}, 400
    if isinstance(error, InputError):
        return {"error": str(error)}, 404 if isinstance(error, NotInCatalogue) else 400
    return {"error": str(error)}, 500


def _add_searching(app: flask.Flask, catalogue: Catalogue) -> None:
    pictures: dict[str, bytes] = {}

    @app.get("/api/totals")
    def totals() -> dict[str, Any]:
        return catalogue.totals()._asdict() | {"name": catalogue.folder.resolve().name}

    def search(asked: requests.Search, top: int) -> Hits:
        if asked.picture and asked.picture not in pictures:
            raise InputError("The app no longer has that picture. Choose it again.")
        image, words = pictures.get(asked.picture or ""), asked.q.strip() or None
        return catalogue.search(
            top=top, words=words, image=image, like=asked.like, **asked.conditions
        )

    @app.get("/api/moments")
    def moments() -> dict[str, Any]:
        asked = requests.Search.model_validate(flask.request.args.to_dict())
        hits = search(asked, asked.top)
        return {"hits": [*map(views.hit, hits)], "caveat": hits.caveat, "left_out": hits.left_out}

    @app.get("/api/flights")
    def flights() -> dict[str, Any]:
        asked = requests.Search.model_validate(flask.request.args.to_dict())
        hits = search(asked, HITS_FOR_FLIGHTS if asked.has_query else 1)
        if asked.has_query:
            ids = dict.fromkeys(hit.flight for hit in hits if hit.confident and hit.end)
            found = [catalogue.flight(id) for id in list(ids)[: asked.top]]
            caveat = f'No flight has a confident match for "{hits.query}".'
        else:
            found = catalogue.flights(asked.top, **asked.conditions)
            caveat = "No flight passes the filter."
        listed = {"flights": [*map(views.summary, found)], "left_out": hits.left_out}
        return listed | {"caveat": None if found else caveat}

    @app.get("/api/flights/<id>")
    def flight(id: str) -> dict[str, Any]:
        return views.summary(catalogue.flight(id))

    @app.get("/api/moments/<int:id>")
    def moment_in_its_flight(id: int) -> dict[str, Any]:
        hit = catalogue.hit(id)
        events = catalogue.search(flight=hit.flight, top=None)
        return views.player(hit, catalogue.flight(hit.flight), events)

    @app.post("/api/pictures")
    def keep_picture() -> dict[str, Any]:
        content = flask.request.get_data()
        pictures[name := files.bytes_digest(content)] = content
        for oldest in list(pictures)[:-KEPT_PICTURES]:
            pictures.pop(oldest, None)
        return {"picture": name}


def _add_maps(app: flask.Flask, catalogue: Catalogue) -> None:
    @app.get("/api/tracks")
    def tracks() -> flask.Response:
        return flask.Response(catalogue.map_json(), mimetype="application/json")

    @app.get("/api/basemap")
    def land() -> dict[str, Any]:
        view = requests.View.model_validate(flask.request.args.to_dict())
        return {
            "shores": basemap.shores(view.bounds),
            "borders": basemap.borders(view.bounds),
            "towns": towns.largest_towns(*view.bounds, MOST_TOWNS),
            "centre": towns.place_name(view.centre),
        }


def _add_footage(app: flask.Flask, catalogue: Catalogue) -> None:
    def online(id: str) -> Flight:
        """A path counts only while it still holds the footage that was catalogued there."""
        if not (flight := catalogue.flight(id)).online:
            flask.abort(404, f"{flight.name} is offline.")
        return flight

    @functools.lru_cache(KEPT_PREVIEWS)
    def make_preview(id: str, number: int) -> bytes:
        flight, start = online(id), number * views.PREVIEW_SECONDS
        if start >= flight.duration:
            flask.abort(404, f"{flight.name} ends before that.")
        end = min(start + views.PREVIEW_SECONDS, flight.duration)
        return transcoding.preview(Path(flight.file), (start, end))

    @app.get("/thumbnails/<int:id>")
    def thumbnail(id: int) -> flask.Response:
        return flask.Response(catalogue.thumbnail(id), mimetype="image/webp")

    @app.get("/footage/<id>")
    def original(id: str) -> flask.Response:
        # A browser looks inside to tell MP4 from WebM, and never takes this type for a page.
        path = online(id).file
        return flask.send_file(path, "video/mp4", download_name="footage", etag=False)

    @app.get("/footage/<id>/preview/<int:number>")
    def preview(id: str, number: int) -> flask.Response:
        return flask.Response(make_preview(id, number), mimetype="video/mp4")

    @app.get("/footage/<id>/photo")
    def photo(id: str) -> flask.Response:
        picture = transcoding.still(Path(online(id).file), 0, PHOTO_SIDE)
        return flask.Response(picture, mimetype="image/jpeg")
