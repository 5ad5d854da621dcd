"""A catalogue's app on loopback, and a browser's tab on it."""

import contextlib
import threading

from werkzeug.serving import make_server

from capera_jax.catalogue.app.routes import create_app
from tests.support.chromium import PATIENCE


@contextlib.contextmanager
def serving(app):
    """Gives the address of a web app, which runs on loopback meanwhile."""
    server = make_server("127.0.0.1", 0, app, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=[0.02])
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.port}/"
    finally:
        server.shutdown()
        thread.join()


@contextlib.contextmanager
def app_page(browser, catalogue, address="", **device):
    """Gives a tab on a catalogue's app. A script's error or a request to another host fails it."""
    with serving(create_app(catalogue)) as origin, browser.new_context(**device) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: faults.append(error.stack))
        own = (origin, f"blob:{origin}", "data:", "https://tile.openstreetmap.org/")
        page.on(
            "request", lambda request: request.url.startswith(own) or faults.append(request.url)
        )
        page.goto(origin + address)
        yield page
        assert not faults
