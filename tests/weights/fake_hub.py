"""A small Hugging Face hub on loopback, whose repositories have commits."""

import contextlib
import hashlib
import http.server
import threading

from huggingface_hub import constants


class FakeHub:
    def __init__(self, monkeypatch, folder):
        self.commits, self.requests = {}, []
        self._monkeypatch, self._folder, self._machines = monkeypatch, folder, 0

    def push(self, repository, files):
        """Makes these files the repository's main branch, and returns the commit."""
        history = self.commits.setdefault(repository, {})
        commit = hashlib.sha1(f"{repository}{len(history)}".encode()).hexdigest()
        history[commit] = history["main"] = commit, files
        return commit

    def new_machine(self):
        """Gives the client an empty cache."""
        self._machines += 1
        cache = self._folder / f"hub_cache_{self._machines}"
        self._monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))

    def go_offline(self):
        self._monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def answer(self, path):
        """Returns the status, the headers and the body."""
        self.requests.append(path)
        _, owner, name, _, revision, file = path.split("/")
        history = self.commits.get(f"{owner}/{name}")
        if name == "blocked":
            return 403, {}, b""
        if history is None:
            return 404, {"X-Error-Code": "GatedRepo" if name == "gated" else "RepoNotFound"}, b""
        if revision not in history:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        commit, files = history[revision]
        if file not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        etag = hashlib.sha256(files[file]).hexdigest()
        return 200, {"X-Repo-Commit": commit, "ETag": etag}, files[file]


@contextlib.contextmanager
def serving(monkeypatch, folder):
    hub = FakeHub(monkeypatch, folder)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            status, headers, self.body = hub.answer(self.path)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(self.body))}).items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    hub.new_machine()
    try:
        yield hub
    finally:
        server.shutdown()
        server.server_close()
