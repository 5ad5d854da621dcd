"""Answers the requests of the app's page. Footage is named by its id, and never by a path."""

import functools
import io
import itertools
import mimetypes
import tempfile
import zipfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import flask
import pydantic
from werkzeug.exceptions import HTTPException
from xstatic.pkg import leaflet

from capera_jax.catalogue.api import Catalogue
from capera_jax.catalogue.app import basemap, guard, requests, views
from capera_jax.catalogue.flights import Flight
from capera_jax.catalogue.lookup import NotInCatalogue
from capera_jax.errors import CaperaError, InputError
from capera_jax.media import towns, transcoding
from capera_jax.storage import files

EXPORTS = "exports"  # The app's exports go into this folder of the catalogue.
MOST_UPLOAD_BYTES = 200_000_000
KEPT_PICTURES, KEPT_PREVIEWS = 8, 128  # So many of the latest stay in memory.
PHOTO_SIDE, MOST_TOWNS = 2048, 40


def create_app(catalogue: Catalogue) -> flask.Flask:
    """Returns the app of a catalogue."""
    mimetypes.add_type("text/javascript", ".js")  # Windows may have another type on record.
    app = flask.Flask(__package__)
    app.config["MAX_CONTENT_LENGTH"] = MOST_UPLOAD_BYTES
    guard.protect(app)
    for failure in (CaperaError, HTTPException, pydantic.ValidationError):
        app.register_error_handler(failure, _as_message)
    for add_routes in (_add_searching, _add_maps, _add_footage, _add_changes):
        add_routes(app, catalogue)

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

    @app.get("/api/moments")
    def moments() -> dict[str, Any]:
        asked = requests.Search.model_validate(flask.request.args.to_dict())
        if asked.picture and asked.picture not in pictures:
            raise InputError("The app no longer has that picture. Choose it again.")
        image, words = pictures.get(asked.picture or ""), asked.q.strip() or None
        hits = catalogue.search(words, asked.top, image=image, like=asked.like, **asked.conditions)
        return {"hits": [*map(views.hit, hits)], "caveat": hits.caveat, "left_out": hits.left_out}

    @app.get("/api/flights")
    def flights() -> dict[str, Any]:
        asked = requests.Search.model_validate(flask.request.args.to_dict())
        return {"flights": [*map(views.summary, catalogue.flights(asked.top, **asked.conditions))]}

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


def _add_changes(app: flask.Flask, catalogue: Catalogue) -> None:
    exported: dict[str, Path] = {}

    @app.post("/api/moments/<int:id>")
    def correct(id: int) -> dict[str, Any]:
        written = requests.Correction.model_validate(flask.request.get_json())
        return views.hit(catalogue.correct(id, **written.model_dump()))

    @app.post("/api/exports")
    def export() -> dict[str, Any]:
        asked = requests.Export.model_validate(flask.request.get_json())
        hits = [replace(catalogue.hit(one.id), **one.as_found) for one in asked.hits]
        now, parent = f"{datetime.now():%Y-%m-%d_%H%M%S}", catalogue.folder.absolute() / EXPORTS
        names = itertools.chain([now], (f"{now}_{number}" for number in itertools.count(2)))
        folder = files.first_unused(parent / name for name in names)
        result = catalogue.export(hits, folder, places=asked.places)
        exported[folder.name] = folder
        return {"message": str(result), "download": f"/exports/{folder.name}.zip"}

    @app.get("/exports/<name>.zip")
    def download(name: str) -> flask.Response:
        if name not in exported or not exported[name].is_dir():
            flask.abort(404, f"The app has no export called {name}.")
        content = _zipped(exported[name])
        return flask.send_file(content, as_attachment=True, download_name=f"{name}.zip")


def _zipped(folder: Path) -> io.BufferedRandom:
    """Returns a temporary ZIP file. Clips and stills are compressed already, so it only stores."""
    content = tempfile.TemporaryFile(dir=folder.parent)  # noqa: SIM115 - The response closes it.
    with zipfile.ZipFile(content, "w") as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder.parent))
    content.seek(0)
    return content
