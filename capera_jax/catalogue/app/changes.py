"""Answers the requests that write something: corrections and exports."""

import contextlib
import itertools
import os
import tempfile
import threading
import zipfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import flask

from capera_jax.catalogue.api import Catalogue
from capera_jax.catalogue.app import requests, views
from capera_jax.catalogue.hits import Hit
from capera_jax.catalogue.lookup import NotInCatalogue
from capera_jax.storage import files

EXPORTS = "exports"  # The app's exports go into this folder of the catalogue.


def add_routes(app: flask.Flask, catalogue: Catalogue, exporting: threading.Lock) -> None:
    """Adds the routes. One export is written at a time, under the lock."""
    exported: dict[str, Path] = {}

    def hit_of(id: int, flight: str) -> Hit:
        """A page may outlive its server, and an id means another moment in the next catalogue."""
        if (hit := catalogue.hit(id)).flight != flight:
            raise NotInCatalogue("That moment is from another catalogue than the one served now.")
        return hit

    @app.post("/api/moments/<int:id>")
    def correct(id: int) -> dict[str, Any]:
        written = requests.Correction.model_validate(flask.request.get_json())
        fields = written.model_dump(exclude={"flight"})
        return views.hit(catalogue.correct(hit_of(id, written.flight), **fields))

    @app.post("/api/selection")
    def still_known() -> dict[str, Any]:
        known = []
        for one in requests.Export.model_validate(flask.request.get_json()).hits:
            with contextlib.suppress(NotInCatalogue):
                hit_of(one.id, one.flight)
                known.append(one.model_dump())
        return {"hits": known}

    @app.post("/api/exports")
    def export() -> dict[str, Any]:
        asked = requests.Export.model_validate(flask.request.get_json())
        hits = [replace(hit_of(one.id, one.flight), **one.as_found) for one in asked.hits]
        with exporting:
            folder = _new_folder(catalogue.folder.absolute())
            result = catalogue.export(hits, folder, places=asked.places)
        exported[folder.name] = folder
        return {"message": str(result), "download": f"/exports/{folder.name}.zip"}

    @app.get("/exports/<name>.zip")
    def download(name: str) -> flask.Response:
        if name not in exported or not exported[name].is_dir():
            flask.abort(404, f"The app has no export called {name}.")
        content = _zipped(exported[name])
        return flask.send_file(content, as_attachment=True, download_name=f"{name}.zip")


def _new_folder(catalogue: Path) -> Path:
    """Names a folder for the time. It is a temporary one if the catalogue is read-only."""
    is_writable = os.access(catalogue, os.W_OK)
    parent = catalogue / EXPORTS if is_writable else Path(tempfile.mkdtemp(prefix="capera_"))
    now = f"{datetime.now():%Y-%m-%d_%H%M%S}"
    names = itertools.chain([now], (f"{now}_{number}" for number in itertools.count(2)))
    return files.first_unused(parent / name for name in names)


def _zipped(folder: Path) -> IO[bytes]:
    """Returns a temporary ZIP file. Clips and stills are compressed already, so it only stores."""
    content = tempfile.TemporaryFile(dir=folder.parent)  # noqa: SIM115 - The response closes it.
    with zipfile.ZipFile(content, "w") as archive:
        for path in sorted(folder.iterdir()):
            archive.write(path, path.relative_to(folder.parent))
    content.seek(0)
    return content
