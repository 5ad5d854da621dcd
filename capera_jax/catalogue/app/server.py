"""Runs a catalogue's app on a port that only this computer can reach."""

import contextlib
import logging
import socket
import threading
import time

import waitress

from capera_jax.catalogue.api import Catalogue
from capera_jax.catalogue.app.routes import create_app
from capera_jax.errors import CaperaError, InputError
from capera_jax.media.towns import nearest_town
from capera_jax.media.tracks import Place

HOST, USUAL_PORT = "127.0.0.1", 8347  # With the same port each time, bookmarks keep working.
THREADS = 16  # Each video that a browser has open holds one.
log = logging.getLogger(__name__)


class Server:
    """The app of one catalogue. It takes its port at once, and answers while `run` runs."""

    def __init__(self, catalogue: Catalogue, port: int | None = None) -> None:
        self._catalogue, self._has_moments = catalogue, catalogue.totals().moments > 0
        listener = _listen(port)
        nearest_town(Place(0, 0))  # This reads the towns, which the first page needs.
        self.address = f"http://{HOST}:{listener.getsockname()[1]}/"
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It reports every burst.
        self._exporting = threading.Lock()
        app = create_app(catalogue, self._exporting)
        self._server = waitress.create_server(app, sockets=[listener], threads=THREADS)

    def run(self) -> None:
        """Serves until it is interrupted, and then waits only for an export that has begun.

        The page works at once, while the search model still loads.
        """
        threading.Thread(target=self._server.run, daemon=True).start()
        if self._has_moments:
            threading.Thread(target=self._load_model, daemon=True).start()
        try:
            while True:
                time.sleep(1)
        finally:
            if self._exporting.locked():
                log.info("Finishing the export. To abandon it, press Ctrl-C again.")
            self._exporting.acquire()

    def _load_model(self) -> None:
        try:
            self._catalogue.search("a", top=1)
        except CaperaError as error:
            log.warning("Searching will not work. %s", error)


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with contextlib.suppress(OSError):  # The app of another catalogue may have it.
            return socket.create_server((HOST, USUAL_PORT))
    try:
        return socket.create_server((HOST, port or 0))
    except OSError as error:
        raise InputError(
            f"Port {port} is taken, or is not ours to use. Choose another --port, or leave it out."
        ) from error
