"""Keeps the other sites that are open in a browser from reading the app or changing anything."""

import flask

TILES = "https://tile.openstreetmap.org"  # The page asks it for nothing until the user says so.
POLICY = (
    f"default-src 'self'; img-src 'self' data: {TILES}; media-src 'self' blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
HEADERS = {
    "Cache-Control": "no-store",  # No footage and no place is left in the browser's cache.
    "Content-Security-Policy": POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def protect(app: flask.Flask) -> None:
    """Makes an app refuse every request that is not from its own page."""
    # A site can make its own name lead to this computer, but its requests still carry that name.
    app.config["TRUSTED_HOSTS"] = ["127.0.0.1", "localhost"]
    app.before_request(_refuse_other_sites)
    app.after_request(_with_headers)


def _refuse_other_sites() -> None:
    headers, own_origin = flask.request.headers, f"http://{flask.request.host}"
    is_own = headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
    # A link may open the page in a tab, where the site that it came from cannot look.
    is_link = flask.request.path == "/" and headers.get("Sec-Fetch-Dest") == "document"
    if headers.get("Origin", own_origin) != own_origin or not (is_own or is_link):
        flask.abort(403, "This app answers only its own page.")


def _with_headers(response: flask.Response) -> flask.Response:
    response.headers.update(HEADERS)
    return response
